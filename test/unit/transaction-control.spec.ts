import { describe, expect, it } from '@jest/globals';
import * as fc from 'fast-check';
import { findTransactionControl } from '../../src/stores/postgres/transaction/transaction-control.ts';

const tokens = [';', 'COMMIT', ' ', '\n', "'", '"', '\\', '$$', '--', '/*', '*/', 'end'];
const text = fc.array(fc.constantFrom(...tokens), { maxLength: 8 }).map((parts) => parts.join(''));

const comment = fc.oneof(
  text.map((content) => `--${content.replaceAll('\n', '')}\n`),
  text.map((content) => `/* /* nested */ ${content.replaceAll('*', '')} */`),
);
const separator = fc
  .array(fc.oneof(comment, fc.constantFrom(' ', '\t', '\r', '\n')), { maxLength: 3 })
  .map((p) => p.join(''));

const harmlessStatement = fc.oneof(
  text.map((content) => `SELECT '${content.replaceAll("'", "''")}'`),
  text.map((content) => `SELECT E'${content.replaceAll('\\', '\\\\').replaceAll("'", "\\'")}'`),
  text.map((content) => `SELECT 1 AS "x${content.replaceAll('"', '""')}"`),
  text.map((content) => `DO $body$${content}$body$`),
  fc.constantFrom(
    'SELECT CASE WHEN true THEN 1\nEND',
    "SELECT date'2030-01-01', a$b$, $1 FROM commits",
    'SAVEPOINT a',
    'ROLLBACK TO a',
    'rollback work to savepoint a',
    'PREPARE q AS SELECT 1',
  ),
);
const script = fc
  .array(fc.tuple(separator, harmlessStatement, separator), { maxLength: 3 })
  .map((statements) => statements.map((parts) => `${parts.join('')};`).join(''));

describe('the search for statements that end a transaction', () => {
  const seeded = { seed: 11, numRuns: 1_000 };

  it('ignores their keywords in text, names and comments', async () => {
    await fc.assert(
      fc.property(script, (sql) => findTransactionControl(sql) === undefined),
      seeded,
    );
  });

  it('finds one among other statements', async () => {
    const control = fc.constantFrom('commit', 'END', 'Rollback', 'ABORT', 'BEGIN', 'START', 'PREPARE TRANSACTION');
    await fc.assert(
      fc.property(script, separator, control, separator, script, (before, space, keyword, more, after) => {
        expect(findTransactionControl(`${before}${space}${keyword}${more};${after}`)).toBe(keyword.toUpperCase());
      }),
      seeded,
    );
  });

  it('handles a statement with a million empty lines', () => {
    expect(findTransactionControl(`SELECT '${'\n'.repeat(1_000_000)}'; COMMIT`)).toBe('COMMIT');
  });
});
