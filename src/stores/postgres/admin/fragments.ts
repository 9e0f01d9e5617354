/** Collects a statement's values while its text is built. `add` returns the value's placeholder. */
export class Parameters {
  readonly values: unknown[] = [];

  add(value: unknown, type: string): string {
    return `$${this.values.push(value instanceof Date ? value.toISOString() : value)}::${type}`;
  }
}

/**
 * Returns a subquery for the first row of each distinct `key`, which must be an index prefix. Each row costs one index
 * probe.
 */
export function selectFirstOfEach(
  table: string,
  key: string[],
  { where = 'true', columns = key, order = key } = {},
): string {
  // The indexes on `type` are partial, and serve only a query with a condition on that column.
  const typeCondition = key.includes('type') ? `type <> ''` : 'true';
  const selectFirst = (condition: string): string =>
    `SELECT ${columns.join(', ')} FROM ${table} WHERE ${where} AND ${typeCondition} AND ${condition} ORDER BY ${order.join(', ')} LIMIT 1`;
  const isAfterPrevious = `(${key.join(', ')}) > (${key.map((column) => `found.${column}`).join(', ')})`;
  return `(WITH RECURSIVE found AS (
    (${selectFirst('true')}) UNION ALL SELECT next.* FROM found, LATERAL (${selectFirst(isAfterPrevious)}) next
  ) SELECT * FROM found)`;
}

/** Unlike `toEpochMs`, this does not round. */
export const toFractionalEpochMs = (time: string): string => `date_part('epoch', ${time}) * 1000`;
