import { VERSION } from './fragments.js';

/** A longer payload is stored in `large_payload`, so that settling does not copy it. The task's own payload is ''. */
export const LARGE_PAYLOAD_BYTES = 4_000;

export const isLargePayload = (payload: string): string => `octet_length(${payload}) > ${LARGE_PAYLOAD_BYTES}`;

/** Stores the payload separately if it is large, and evaluates to the value for the task's `payload` column. */
export const storePayload = (schema: string, id: string, payload: string): string =>
  `CASE WHEN ${isLargePayload(payload)} THEN ${schema}.store_large_payload_${VERSION}(${id}, ${payload}) ELSE ${payload} END`;

/**
 * Ends a claim's response with a row for each task in `large_payload_ids`: `markerColumns`, the id and the payload.
 * The server streams these rows. Inside the claim's aggregated value, each payload would be copied five times.
 */
export const returnLargePayloads = (schema: string, markerColumns: string): string => `
  IF large_payload_ids IS NOT NULL THEN
    RETURN QUERY SELECT ${markerColumns}, task_id, payload FROM ${schema}.large_payload
    WHERE task_id = ANY (large_payload_ids) AND octet_length(payload) <= p_inline_bytes;
  END IF;`;

export const definePayloadFunctions = (schema: string): string => `
CREATE OR REPLACE FUNCTION ${schema}.store_large_payload_${VERSION}(p_id bigint, p_payload text) RETURNS text
LANGUAGE plpgsql AS $$
BEGIN
  INSERT INTO ${schema}.large_payload VALUES (p_id, p_payload);
  RETURN '';
END $$;

CREATE OR REPLACE FUNCTION ${schema}.get_large_payload_${VERSION}(p_id bigint) RETURNS text
STABLE LANGUAGE plpgsql SET enable_seqscan = off AS $$
BEGIN
  RETURN (SELECT payload FROM ${schema}.large_payload WHERE task_id = p_id);
END $$;
`;
