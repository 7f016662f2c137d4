-- When to warn that the send's unposted shadows expire at `deadline`. NULL once that is done; none is erased before then.
ALTER TABLE sends ADD deadline_warn_at REAL;
CREATE INDEX sends_by_deadline_warning ON sends (deadline_warn_at) WHERE deadline_warn_at IS NOT NULL;

UPDATE sends SET deadline_warn_at = deadline - 86400
WHERE state != 'draft' AND id IN (SELECT send_id FROM shadows WHERE messages IS NOT NULL);
