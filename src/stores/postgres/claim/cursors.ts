import type { PostgresNotification } from '../notifier.js';

/** A position in one index range. No task of this priority with an id below `minTaskId` is known to be claimable. */
export interface Cursor {
  negatedPriority: number;
  minTaskId: number;
  /** The last claim found no further task in the range. */
  isDrained: boolean;
}

/** Exceeds the magnitude of every valid priority, and fits an SQL integer. */
export const PRIORITY_BOUND = 2_000_000_000;
export const INITIAL_CURSOR: Readonly<Cursor> = { negatedPriority: -PRIORITY_BOUND, minTaskId: 0, isDrained: false };
const MAX_SELECTED_TYPES = 16;

/**
 * The position at which each type's next claim resumes. The index entries of finished tasks remain until vacuum removes
 * them, which an old snapshot can delay for hours, and a claim from the start of the index would scan all of them.
 * Notifications rewind a cursor to tasks that became ready before it, and `Rescanner` covers lost notifications.
 */
export class ClaimCursors {
  private readonly cursorsByType = new Map<string, [Cursor, Cursor]>();
  /** A rewind is applied when the next claim begins, so that a claim in flight cannot overwrite it. */
  private readonly pendingRewinds = new Map<string, number>();

  get types(): string[] {
    return [...this.cursorsByType.keys()];
  }

  applyNotification({ missed, types = [], minTaskId = 0 }: PostgresNotification): void {
    if (missed) this.rewindAll();
    for (const type of types) {
      if (!this.cursorsByType.has(type)) continue;
      this.pendingRewinds.set(type, Math.min(minTaskId, this.pendingRewinds.get(type) ?? Infinity));
    }
  }

  rewindAll(): void {
    for (const type of this.cursorsByType.keys()) this.pendingRewinds.set(type, 0);
  }

  /**
   * Each type in a claim costs a few index probes, so this selects only the types whose next task is unknown and those
   * that are first in claim order. A claim of the `selected` types must not go past `maxNegatedPriority`, which is where
   * the first of the other types is.
   */
  selectTypes<T extends { type: string }>(requests: T[]): { selected: T[]; maxNegatedPriority: number } {
    if (requests.length <= MAX_SELECTED_TYPES) return { selected: requests, maxNegatedPriority: Infinity };
    const unknown: T[] = [];
    const known: Array<[T, Cursor]> = [];
    for (const request of requests) {
      const cursors = this.pendingRewinds.has(request.type) ? [] : (this.cursorsByType.get(request.type) ?? []);
      const [head] = cursors.filter(({ isDrained }) => !isDrained).sort(compareCursors);
      if (head) known.push([request, head]);
      else unknown.push(request);
    }
    known.sort(([, a], [, b]) => compareCursors(a, b));
    const selected = [...unknown, ...known.slice(0, MAX_SELECTED_TYPES).map(([request]) => request)];
    return { selected, maxNegatedPriority: known[MAX_SELECTED_TYPES]?.[1].negatedPriority ?? Infinity };
  }

  /** Returns the type's cursors for tasks without a group and with one. The caller advances them after its claim. */
  beginClaim(type: string): [Cursor, Cursor] {
    const cursors = this.cursorsByType.getOrInsertComputed(type, createCursorPair);
    const minTaskId = this.pendingRewinds.get(type);
    if (minTaskId !== undefined) {
      this.pendingRewinds.delete(type);
      for (const cursor of cursors) cursor.minTaskId = Math.min(cursor.minTaskId, minTaskId);
    }
    return cursors;
  }
}

const createCursorPair = (): [Cursor, Cursor] => [{ ...INITIAL_CURSOR }, { ...INITIAL_CURSOR }];

const compareCursors = (a: Cursor, b: Cursor): number =>
  a.negatedPriority - b.negatedPriority || a.minTaskId - b.minTaskId;
