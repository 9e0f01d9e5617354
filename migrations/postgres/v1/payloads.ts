/** In bytes. A longer payload goes in a table of its own. */
export const LARGE_PAYLOAD = 4_000;

export const isLarge = (payload: string): string => `octet_length(${payload}) > ${LARGE_PAYLOAD}`;

/** What goes in the task's own column. */
export const storedPayload = (s: string, id: string, payload: string): string =>
  `CASE WHEN ${isLarge(payload)} THEN ${s}.keep_apart(${id}, ${payload}) ELSE ${payload} END`;

/**
 * Ends a claim's reply with a row for each of the large payloads `ids`, which the server streams. As part of the claim's
 * one value, each would be copied five times. The row is `first`, the id and the payload.
 */
export const returnLarge = (s: string, first: string, ids: string): string => `IF ${ids} IS NOT NULL THEN
    RETURN QUERY SELECT ${first}, task_id, payload FROM ${s}.large_payload
    WHERE task_id = ANY (${ids}) AND octet_length(payload) <= p_inline;
  END IF;`;

export const payloads = (s: string): string => `
CREATE FUNCTION ${s}.keep_apart(p_id bigint, p_payload text) RETURNS text LANGUAGE plpgsql AS $$
BEGIN
  INSERT INTO ${s}.large_payload VALUES (p_id, p_payload);
  RETURN '';
END $$;

CREATE FUNCTION ${s}.payload_apart(p_id bigint) RETURNS text STABLE LANGUAGE plpgsql
SET enable_seqscan = off AS $$
BEGIN
  RETURN (SELECT payload FROM ${s}.large_payload WHERE task_id = p_id);
END $$;
`;
