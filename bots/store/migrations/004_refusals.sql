-- Channels where a filter or a ban refused one of a send's shadows. None of its shadows is rewritten for that chat.
CREATE TABLE refusals (
    send_id INTEGER NOT NULL REFERENCES sends ON DELETE CASCADE,
    channel_id INTEGER NOT NULL REFERENCES channels ON DELETE CASCADE,
    PRIMARY KEY (send_id, channel_id)
);
CREATE INDEX refusals_by_channel ON refusals (channel_id);
