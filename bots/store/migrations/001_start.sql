-- A released migration never changes; the next change is the next file.
-- Times are Unix seconds. BLOBs are encrypted under the master key, or keyed digests.
-- Ids travel in buttons, so AUTOINCREMENT keeps an old button from reaching a new row.

CREATE TABLE installation (key_check BLOB NOT NULL);

CREATE TABLE people (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    name TEXT NOT NULL,
    invited INTEGER NOT NULL DEFAULT 0,
    claimed INTEGER NOT NULL DEFAULT 0,  -- operator by the claim code
    configured INTEGER NOT NULL DEFAULT 0,
    appointed INTEGER NOT NULL DEFAULT 0  -- operator by the configuration
);

CREATE TABLE accounts (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    person_id INTEGER NOT NULL REFERENCES people ON DELETE CASCADE,
    platform TEXT NOT NULL,
    user_id TEXT NOT NULL,
    configured INTEGER NOT NULL DEFAULT 0,
    refusing INTEGER NOT NULL DEFAULT 0,  -- its last notice could not be delivered
    UNIQUE (platform, user_id),
    UNIQUE (person_id, platform)
);

-- Accounts that no code admits. They belong to nobody, so that they outlive /forget.
CREATE TABLE blocks (platform TEXT NOT NULL, user_id TEXT NOT NULL, PRIMARY KEY (platform, user_id));

-- The form that a person's next message answers, on platforms without modals.
CREATE TABLE prompts (
    account_id INTEGER NOT NULL REFERENCES accounts ON DELETE CASCADE,
    bot TEXT NOT NULL,
    action TEXT NOT NULL,
    expires REAL NOT NULL,
    PRIMARY KEY (account_id, bot)
);

CREATE TABLE circles (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    name TEXT NOT NULL,
    kind TEXT NOT NULL,
    open_seat INTEGER NOT NULL DEFAULT 0  -- a pair whose second person has yet to accept
);

-- The member with the lowest id owns the circle.
CREATE TABLE members (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    circle_id INTEGER NOT NULL REFERENCES circles ON DELETE CASCADE,
    person_id INTEGER NOT NULL REFERENCES people ON DELETE CASCADE,
    UNIQUE (circle_id, person_id)
);
CREATE INDEX members_by_person ON members (person_id);

-- The key with the highest id is the circle's current one.
CREATE TABLE keys (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    circle_id INTEGER NOT NULL REFERENCES circles ON DELETE CASCADE,
    key BLOB NOT NULL
);
CREATE INDEX keys_by_circle ON keys (circle_id);

CREATE TABLE grants (
    person_id INTEGER NOT NULL REFERENCES people ON DELETE CASCADE,
    key_id INTEGER NOT NULL REFERENCES keys ON DELETE CASCADE,
    PRIMARY KEY (person_id, key_id)
);
CREATE INDEX grants_by_key ON grants (key_id);

-- Who may use which key now.
CREATE VIEW holders AS
    SELECT grants.person_id, grants.key_id FROM grants
    JOIN keys ON keys.id = grants.key_id
    JOIN members ON members.circle_id = keys.circle_id AND members.person_id = grants.person_id;

CREATE TABLE invitations (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    digest BLOB NOT NULL UNIQUE,
    person_id INTEGER NOT NULL REFERENCES people ON DELETE CASCADE,
    circle_id INTEGER REFERENCES circles ON DELETE CASCADE,
    vault_id INTEGER REFERENCES vaults ON DELETE CASCADE,  -- with neither, it links the person's other account
    aim TEXT,  -- of the succession that it begins; NULL: a seat in the vault's planned set
    seat_id INTEGER REFERENCES seats ON DELETE CASCADE,
    expires REAL NOT NULL
);

CREATE TABLE channels (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    platform TEXT NOT NULL,
    chat TEXT NOT NULL,
    thread TEXT NOT NULL,
    title TEXT NOT NULL,
    topic TEXT NOT NULL,
    configured INTEGER NOT NULL DEFAULT 0,
    expires REAL NOT NULL,  -- if nobody has offered it by then
    UNIQUE (platform, chat, thread)
);

-- Chats whose id changed while the configuration still gives the old one.
CREATE TABLE moves (platform TEXT NOT NULL, old TEXT NOT NULL, new TEXT NOT NULL, PRIMARY KEY (platform, old));

-- A channel's opt-in: for one circle, for all that one person sends, or for all circles.
CREATE TABLE offers (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    channel_id INTEGER NOT NULL REFERENCES channels ON DELETE CASCADE,
    scope TEXT NOT NULL,
    circle_id INTEGER REFERENCES circles ON DELETE CASCADE,
    person_id INTEGER REFERENCES people ON DELETE CASCADE  -- NULL: the configuration
);
CREATE INDEX offers_by_channel ON offers (channel_id);

CREATE TABLE routes (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    channel_id INTEGER NOT NULL REFERENCES channels ON DELETE CASCADE,
    account TEXT NOT NULL,  -- the carrier: a bot's name, or "webhook ID"
    bot TEXT NOT NULL,
    webhook BLOB,
    configured INTEGER NOT NULL DEFAULT 0,
    suspended_until REAL NOT NULL DEFAULT 0,
    UNIQUE (channel_id, account)
);

CREATE TABLE sends (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    sender_id INTEGER REFERENCES people ON DELETE SET NULL,
    key_id INTEGER NOT NULL REFERENCES keys ON DELETE CASCADE,
    set_id TEXT NOT NULL,
    n INTEGER NOT NULL,
    state TEXT NOT NULL,
    presplit INTEGER NOT NULL DEFAULT 0,  -- the secret never came here, and must not be put together
    done INTEGER NOT NULL DEFAULT 0,  -- every recipient has opened it
    receipt BLOB,  -- the message to edit into the receipt
    created REAL NOT NULL,
    deadline REAL NOT NULL,  -- for its shadows' text
    expires REAL NOT NULL
);
CREATE INDEX sends_by_set ON sends (key_id, set_id);
CREATE INDEX sends_by_sender ON sends (sender_id);
CREATE INDEX sends_by_state ON sends (state);
CREATE INDEX sends_by_expiry ON sends (expires);

CREATE TABLE shadows (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    send_id INTEGER NOT NULL REFERENCES sends ON DELETE CASCADE,
    number INTEGER NOT NULL,
    route_id INTEGER REFERENCES routes ON DELETE SET NULL,
    state TEXT NOT NULL,
    messages BLOB,  -- NULL once they are no longer needed
    wording TEXT NOT NULL,  -- random; changes with the text, and is the stem of the nonces
    rewrites INTEGER NOT NULL DEFAULT 0,
    posted INTEGER NOT NULL DEFAULT 0,  -- messages of this wording that are up
    tries INTEGER NOT NULL DEFAULT 0,  -- attempts at the next message that may have landed
    doubtful INTEGER NOT NULL DEFAULT 0,  -- a copy may be up that no row of `posts` knows
    cause TEXT NOT NULL DEFAULT '',
    due REAL NOT NULL DEFAULT 0
);
CREATE INDEX shadows_by_send ON shadows (send_id);
CREATE INDEX shadows_by_route ON shadows (route_id);
CREATE INDEX shadows_with_text ON shadows (state) WHERE messages IS NOT NULL;

-- Complete in itself, so that a post can be retracted after its route is gone.
CREATE TABLE posts (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    shadow_id INTEGER NOT NULL REFERENCES shadows ON DELETE CASCADE,
    wording TEXT NOT NULL,
    platform TEXT NOT NULL,
    chat TEXT NOT NULL,
    thread TEXT NOT NULL,
    title TEXT NOT NULL,
    bot TEXT NOT NULL,
    webhook BLOB,
    message_id TEXT NOT NULL,
    link TEXT NOT NULL
);
CREATE INDEX posts_by_shadow ON posts (shadow_id);
CREATE INDEX posts_by_message ON posts (chat, message_id);

CREATE TABLE openings (
    send_id INTEGER NOT NULL REFERENCES sends ON DELETE CASCADE,
    person_id INTEGER NOT NULL REFERENCES people ON DELETE CASCADE,
    opened REAL NOT NULL,
    PRIMARY KEY (send_id, person_id)
);

-- Collected shares of one secret.
CREATE TABLE piles (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    key_id INTEGER REFERENCES keys ON DELETE CASCADE,  -- NULL: keyless
    set_id TEXT NOT NULL,
    person_id INTEGER REFERENCES people ON DELETE CASCADE,  -- NULL: seen on routes, for any holder of the key
    found BLOB NOT NULL,
    expires REAL NOT NULL
);
CREATE UNIQUE INDEX piles_by_set ON piles (key_id, set_id, ifnull(person_id, 0));
CREATE INDEX piles_by_expiry ON piles (expires);

CREATE TABLE vaults (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    name TEXT NOT NULL,
    owner_id INTEGER REFERENCES people ON DELETE SET NULL,
    wait_seconds REAL NOT NULL,
    drill_seconds REAL NOT NULL,  -- 0: only on demand
    drilled REAL NOT NULL DEFAULT 0,  -- when the last drill began, or the cards were confirmed
    drill_ends REAL,  -- NULL: none is under way
    drill_reminded INTEGER NOT NULL DEFAULT 0,
    ticked REAL NOT NULL DEFAULT 0  -- when the service was last known to be up, during a drill or a waiting period
);

-- Of a confirmed set only the id and the indices are kept: a share's digest would let k - 1 holders test guesses.
CREATE TABLE card_sets (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    vault_id INTEGER NOT NULL REFERENCES vaults ON DELETE CASCADE,
    stage TEXT NOT NULL,
    revision INTEGER NOT NULL DEFAULT 0,  -- of the plan
    k INTEGER NOT NULL,
    set_id TEXT UNIQUE,  -- NULL until it is dealt
    deadline REAL NOT NULL DEFAULT 0  -- for confirming
);
CREATE UNIQUE INDEX card_sets_in_use ON card_sets (vault_id, stage = 'live') WHERE stage != 'retired';

CREATE TABLE seats (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    card_set_id INTEGER NOT NULL REFERENCES card_sets ON DELETE CASCADE,
    person_id INTEGER REFERENCES people ON DELETE SET NULL,
    number INTEGER NOT NULL DEFAULT 0,
    topic TEXT NOT NULL,
    card BLOB,  -- only from the dealing until its holder confirms it
    shown REAL,
    asked INTEGER NOT NULL DEFAULT 0,
    missing INTEGER NOT NULL DEFAULT 0,
    UNIQUE (card_set_id, person_id)
);
CREATE INDEX seats_by_person ON seats (person_id);

CREATE TABLE requests (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    vault_id INTEGER NOT NULL REFERENCES vaults ON DELETE CASCADE,
    aim TEXT NOT NULL,
    asker_id INTEGER NOT NULL REFERENCES people ON DELETE CASCADE,
    seat_id INTEGER REFERENCES seats ON DELETE CASCADE,
    heir_id INTEGER REFERENCES people ON DELETE CASCADE,
    state TEXT NOT NULL DEFAULT 'gathering',
    wait_seconds REAL NOT NULL,
    closes REAL NOT NULL,
    deadline REAL NOT NULL,
    ends REAL NOT NULL DEFAULT 0,
    owed REAL NOT NULL DEFAULT 0,
    reminded INTEGER NOT NULL DEFAULT 0,
    reached INTEGER NOT NULL DEFAULT 0,
    waived INTEGER NOT NULL DEFAULT 0,
    opened INTEGER NOT NULL DEFAULT 0
);
CREATE INDEX requests_by_vault ON requests (vault_id);

CREATE TABLE approvals (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    request_id INTEGER NOT NULL REFERENCES requests ON DELETE CASCADE,
    seat_id INTEGER NOT NULL REFERENCES seats ON DELETE CASCADE,
    person_id INTEGER NOT NULL REFERENCES people ON DELETE CASCADE,
    verdict TEXT NOT NULL,
    shares BLOB,  -- NULL once they are no longer needed
    UNIQUE (request_id, seat_id)
);

-- A vault's history.
CREATE TABLE deeds (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    vault_id INTEGER NOT NULL REFERENCES vaults ON DELETE CASCADE,
    time REAL NOT NULL,
    text TEXT NOT NULL,  -- with places for the names of these three
    who INTEGER REFERENCES people ON DELETE SET NULL,
    whom INTEGER REFERENCES people ON DELETE SET NULL,
    heir INTEGER REFERENCES people ON DELETE SET NULL
);
CREATE INDEX deeds_by_vault ON deeds (vault_id);

CREATE TABLE notices (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    account_id INTEGER NOT NULL REFERENCES accounts ON DELETE CASCADE,
    role TEXT NOT NULL,  -- of the bot that should bring it
    message BLOB NOT NULL,
    request_id INTEGER REFERENCES requests ON DELETE SET NULL,  -- its waiting period waits for this notice
    tries INTEGER NOT NULL DEFAULT 0,
    due REAL NOT NULL,
    expires REAL NOT NULL
);

-- Private messages to delete. They belong to nobody, so that they outlive /forget.
CREATE TABLE deletions (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    bot TEXT NOT NULL,
    handle BLOB NOT NULL,
    tries INTEGER NOT NULL DEFAULT 0,
    due REAL NOT NULL,
    expires REAL NOT NULL
);
