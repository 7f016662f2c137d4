-- The account that used a link code, until the code's maker approves it.
ALTER TABLE invitations ADD claimant_platform TEXT;
ALTER TABLE invitations ADD claimant_user_id TEXT;
ALTER TABLE invitations ADD claimant_name TEXT;

-- Each bot's name at the last start, by a keyed digest of its token, so that a renamed bot keeps its rows.
CREATE TABLE bot_names (name TEXT PRIMARY KEY, token_digest TEXT NOT NULL);
