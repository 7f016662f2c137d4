-- 1: Collect can fetch this posted shadow from its platform, so its shares need not be stored.
ALTER TABLE shadows ADD fetchable INTEGER NOT NULL DEFAULT 0;

-- 1: the sender has been told that a recipient could not collect the send.
ALTER TABLE sends ADD collect_failed INTEGER NOT NULL DEFAULT 0;

-- When to warn of the row's expiry. NULL once that is done or not needed; no row is deleted before then.
ALTER TABLE piles ADD warn_at REAL;
ALTER TABLE sends ADD warn_at REAL;
ALTER TABLE invitations ADD warn_at REAL;
ALTER TABLE card_sets ADD warn_at REAL;
CREATE INDEX piles_by_warning ON piles (warn_at) WHERE warn_at IS NOT NULL;
CREATE INDEX sends_by_warning ON sends (warn_at) WHERE warn_at IS NOT NULL;

UPDATE piles SET warn_at = expires - 86400;
UPDATE sends SET warn_at = expires - 86400 WHERE state != 'draft';
UPDATE invitations SET warn_at = expires - 86400;
UPDATE card_sets SET warn_at = deadline - 86400 WHERE stage = 'dealt';
