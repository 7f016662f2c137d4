-- Somebody who is neither promoted, configured nor an operator is a receive-only guest.
ALTER TABLE people ADD promoted INTEGER NOT NULL DEFAULT 0;
ALTER TABLE people ADD promotion_requested_at REAL NOT NULL DEFAULT 0;

-- Invited people who have already done what a guest may not keep that right.
UPDATE people SET promoted = 1 WHERE claimed OR invited AND NOT configured AND id IN (
    SELECT sender_id FROM sends
    UNION SELECT person_id FROM offers
    UNION SELECT owner_id FROM vaults
    UNION SELECT person_id FROM members JOIN circles ON circles.id = circle_id
          WHERE kind = 'group' AND members.id IN (SELECT min(id) FROM members GROUP BY circle_id)
);

-- A blocked person's memberships are suspended. Their grants stay, and count again when the block is lifted.
ALTER TABLE members ADD suspended INTEGER NOT NULL DEFAULT 0;

DROP VIEW holders;
CREATE VIEW holders AS
    SELECT grants.person_id, grants.key_id FROM grants
    JOIN keys ON keys.id = grants.key_id
    JOIN members ON members.circle_id = keys.circle_id AND members.person_id = grants.person_id
    WHERE NOT suspended;

-- 1 from a restore until the circle's members are confirmed. Nothing can be sent to it meanwhile.
ALTER TABLE circles ADD unconfirmed INTEGER NOT NULL DEFAULT 0;
