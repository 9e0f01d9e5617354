import type { DependencyResolution } from '../../core/store/maintenance.store.js';
import { PREPARE } from './driver/prepared-statements.js';
import { formatNumberArray } from './driver/sql-executor.js';
import { VERSION } from './sql/fragments.js';
import { queryAndNotify, type StoreContext } from './store-context.js';

const RESOLVE_BATCH_SIZE = 500;

/** In the result, `sweepCursor` is the `sweepAfter` of the next page, or null after the last page. */
export function resolveDependents(
  db: StoreContext,
  parentIds: string[],
  sweepAfter?: string,
): Promise<DependencyResolution & { sweepCursor: string | null }> {
  const values = [formatNumberArray(parentIds), sweepAfter, RESOLVE_BATCH_SIZE];
  return queryAndNotify(db, `SELECT ${db.quotedSchema}.resolve_dependents_${VERSION}($1, $2, $3) ${PREPARE}`, values);
}
