-- A message answers a prompt only before `deadline`. Until `expires`, the row identifies a late answer.
ALTER TABLE prompts ADD deadline REAL NOT NULL DEFAULT 0;

-- What a card's heading and file name show. Both are 0 until the set is dealt.
ALTER TABLE card_sets ADD dealing_number INTEGER NOT NULL DEFAULT 0;
ALTER TABLE card_sets ADD dealt_at REAL NOT NULL DEFAULT 0;
-- 1: dealt from the previous set's cards, so it is known to hold the same secret.
ALTER TABLE card_sets ADD same_secret INTEGER NOT NULL DEFAULT 0;
-- Not NULL while a planned set's seats hold cards that the owner must confirm before `deadline`.
ALTER TABLE card_sets ADD draft_token TEXT;
ALTER TABLE card_sets ADD draft_source TEXT;

UPDATE card_sets SET dealing_number = (
    SELECT count(*) FROM card_sets AS earlier
    WHERE earlier.vault_id = card_sets.vault_id AND earlier.id <= card_sets.id AND earlier.set_id IS NOT NULL
) WHERE set_id IS NOT NULL;

-- Each dealing recorded exactly one such row of the history.
UPDATE card_sets SET (dealt_at, same_secret) = (
    SELECT ifnull(max(time), 0), ifnull(max(text LIKE '% of the same secret.%'), 0) FROM (
        SELECT vault_id, time, text, row_number() OVER (PARTITION BY vault_id ORDER BY id) AS position
        FROM deeds WHERE text LIKE '{who} dealt %'
    ) AS dealings WHERE dealings.vault_id = card_sets.vault_id AND position = card_sets.dealing_number
) WHERE set_id IS NOT NULL;

-- People who left a seat of a live set. They may still hold its card, and are notified when it is replaced.
CREATE TABLE former_holders (
    card_set_id INTEGER NOT NULL REFERENCES card_sets ON DELETE CASCADE,
    person_id INTEGER NOT NULL REFERENCES people ON DELETE CASCADE,
    PRIMARY KEY (card_set_id, person_id)
);

INSERT OR IGNORE INTO former_holders
SELECT card_sets.id, coalesce(whom, who) FROM card_sets JOIN deeds ON deeds.vault_id = card_sets.vault_id
WHERE stage = 'live' AND coalesce(whom, who) IS NOT NULL
  AND (text = '{who} gave up their seat.' OR text LIKE '{heir} now has the seat %')
  AND deeds.id > (SELECT max(id) FROM deeds WHERE vault_id = card_sets.vault_id AND text LIKE 'All % have confirmed%');
