import { noop } from '../../../core/noop.js';
import { formatNumberArray } from '../driver/sql-executor.js';
import { VERSION } from '../sql/fragments.js';
import type { StoreContext } from '../store-context.js';
import { type ClaimCursors, INITIAL_CURSOR } from './cursors.js';

const SLOW_CLAIM_MS = 50;
/** The pause after a background rescan, as a multiple of its duration. Rescans thus take at most 20% of the time. */
const PAUSE_FACTOR = 4;

/**
 * Finds tasks that became ready before a cursor without a notification. Normally it rewinds the cursors, so that the
 * next claim scans from the start. While a long transaction retains millions of dead index entries, that claim would
 * stall the worker for most of each tick, so a background statement does the scan instead.
 */
export class Rescanner {
  private isSlow = false;
  private nextRescanAt = 0;

  constructor(
    private readonly db: StoreContext,
    private readonly cursors: ClaimCursors,
  ) {}

  recordClaim(durationMs: number): void {
    this.isSlow ||= durationMs > SLOW_CLAIM_MS;
  }

  requestRescan(immediately: boolean): void {
    if (immediately || !this.isSlow) this.cursors.rewindAll();
    else if (performance.now() >= this.nextRescanAt) void this.rescanBeforeCursors();
  }

  /** A claim with limits of 0 only returns each range's first task. Errors are ignored, because claims report them. */
  private async rescanBeforeCursors(): Promise<void> {
    const { pool, quotedSchema, notifier } = this.db;
    const { types } = this.cursors;
    const sentAt = performance.now();
    this.nextRescanAt = Infinity;
    const repeatPerRange = (value: number): string => formatNumberArray(types.flatMap(() => [value, value]));
    const rows = await pool
      .queryRows(
        `SELECT range_index, next_id FROM ${quotedSchema}.claim_tasks_${VERSION}('', $1, $2, '{}', 0, 0, $3, $4, 0)`,
        [
          types,
          formatNumberArray(types.map(() => 0)),
          repeatPerRange(INITIAL_CURSOR.negatedPriority),
          repeatPerRange(INITIAL_CURSOR.minTaskId),
        ],
      )
      .catch(noop);
    const durationMs = performance.now() - sentAt;
    this.isSlow = durationMs > SLOW_CLAIM_MS;
    this.nextRescanAt = performance.now() + (rows ? PAUSE_FACTOR * durationMs : 0);
    for (const [rangeIndex, nextId] of rows ?? []) {
      if (nextId) notifier.deliver({ types: [types[(Number(rangeIndex) - 1) >> 1]!], minTaskId: Number(nextId) });
    }
  }
}
