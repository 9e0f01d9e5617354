import type { TransactionSpec } from '../../../core/store/task-transaction.js';
import { getSqlState, NOT_NULL_VIOLATION, UNIQUE_VIOLATION } from '../driver/errors.js';
import { PREPARE, type Statement } from '../driver/prepared-statements.js';
import { formatNumberArray } from '../driver/sql-executor.js';
import { tagOf } from './tags.js';

/** Past the time that is $4, the row has no key and is refused. */
const inTime = (id: string): string => `CASE WHEN clock_timestamp() < to_timestamp($4) THEN ${id} END`;

/** Makes the business transaction's last statement. */
export class OutcomeInsert {
  private readonly one: string;
  private readonly many: string;

  constructor(s: string) {
    const into = `INSERT INTO ${s}.outcome (task_id, claim, result)`;
    this.one = `${into} VALUES (${inTime('$1::bigint')}, $2, $3) ${PREPARE}`;
    this.many = `${into} SELECT ${inTime('id')}, claim, result
      FROM unnest($1::bigint[], $2::integer[], string_to_array($3, E'\\n', '')) AS o (id, claim, result) ${PREPARE}`;
  }

  /** It is prepared, so its tag can only name the worker. */
  of({ worker, claims }: TransactionSpec, results: ReadonlyArray<string | undefined>, notAfterMs: number): Statement {
    const tag = tagOf({ worker, id: '0', claim: 1 });
    const notAfter = Math.floor(notAfterMs / 1000);
    if (claims.length === 1) {
      return { tag, text: this.one, values: [claims[0]!.id, claims[0]!.claim, results[0], notAfter] };
    }
    const ids = formatNumberArray(claims.map(({ id }) => id));
    const numbers = formatNumberArray(claims.map(({ claim }) => claim));
    return { tag, text: this.many, values: [ids, numbers, results.join('\n'), notAfter] };
  }
}

/** The claim has a fence, or is so old that its fence may have been pruned. */
export function isOutcomeRefused(error: unknown): boolean {
  const state = getSqlState(error);
  const { table, column, constraint } = Object(error) as Record<string, string | undefined>;
  if (state === UNIQUE_VIOLATION) return constraint === 'outcome_pkey';
  return state === NOT_NULL_VIOLATION && table === 'outcome' && column === 'task_id';
}
