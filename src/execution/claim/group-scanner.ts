import type { CandidateSnapshot } from '../../core/store/worker.store.js';
import { MAX_ACTIVE_GROUPS, MAX_PAGE_GROUPS, MIN_PAGE_GROUPS, QUERY_PAUSE_FACTOR } from '../tuning.js';

/** The range of groups that one candidate query covers. */
export interface GroupPage {
  after: string | undefined;
  limit: number;
  /** Set if the page is outside the round robin, to the active group that it is for. */
  revisitedGroup?: string;
}

/**
 * Chooses the groups to query next, round robin in name order. A group is blocked if its limits allow it no task.
 * Among many blocked groups a round is slow, so groups that recently had a task are also revisited during its pauses.
 */
export class GroupScanner {
  /** On the `performance.now()` clock. */
  pausedUntil = 0;
  /** The type's `wakeupCount` when the current run of blocked pages began. */
  roundWakeupCount = 0;
  private cursor: string | undefined;
  /** From the last two queries. The lower counts, because a handler that blocks the event loop inflates one of them. */
  private msPerGroup = [Infinity, Infinity];
  /** The groups found blocked since the last claim. Finding one of them again completes a round. */
  private readonly blockedGroups = new Set<string>();
  private hasBlockedPages = false;
  /** For each, the preceding group's name and the `wakeupCount` at its last visit. Least recently visited first. */
  private readonly activeGroups = new Map<string, { after: string | undefined; wakeupCount: number }>();

  /** Returns undefined during a pause in which no active group needs a visit. */
  getNextPage(claimSize: number, wakeupCount: number, minPageSize = 0): GroupPage | undefined {
    if (performance.now() >= this.pausedUntil) {
      const size = Math.max(MIN_PAGE_GROUPS, minPageSize, Math.min(MAX_PAGE_GROUPS, claimSize));
      return { after: this.cursor, limit: this.blockedGroups.size > 0 ? MAX_PAGE_GROUPS : size };
    }
    for (const [name, visit] of this.activeGroups) {
      if (visit.wakeupCount !== wakeupCount)
        return { after: visit.after, limit: MIN_PAGE_GROUPS, revisitedGroup: name };
    }
    return undefined;
  }

  /** `startableGroups` are the groups of the page that may start a task. */
  recordPage(
    page: GroupPage,
    { groups }: CandidateSnapshot,
    startableGroups: Set<string>,
    wakeupCount: number,
    durationMs: number,
  ): void {
    const { activeGroups } = this;
    this.msPerGroup = [this.msPerGroup[1]!, durationMs / Math.max(1, groups.length)];
    if (groups.length < page.limit) this.hasBlockedPages = false;
    if (!this.hasBlockedPages) return activeGroups.clear();
    if (page.revisitedGroup !== undefined) activeGroups.delete(page.revisitedGroup);
    for (const [index, { name, running }] of groups.entries()) {
      const wasActive = activeGroups.delete(name) || name === page.revisitedGroup;
      if ((startableGroups.has(name) || (wasActive && running > 0)) && activeGroups.size < MAX_ACTIVE_GROUPS) {
        activeGroups.set(name, { after: index === 0 ? page.after : groups[index - 1]!.name, wakeupCount });
      }
    }
  }

  /** Continues the round robin after `group`, the last group of a claim. */
  advanceCursor(page: GroupPage | undefined, group: string): void {
    if (page?.revisitedGroup !== undefined) return;
    this.cursor = group;
    this.endRound();
  }

  /** Moves past a full page of blocked groups, and starts a pause. Returns true if that completes a round. */
  skipBlockedPage(page: GroupPage, { groups }: CandidateSnapshot, wakeupCount: number): boolean {
    if (page.revisitedGroup !== undefined) return false;
    if (this.blockedGroups.size === 0) this.roundWakeupCount = wakeupCount;
    this.hasBlockedPages = true;
    this.cursor = groups.at(-1)!.name;
    this.pausedUntil = performance.now() + QUERY_PAUSE_FACTOR * groups.length * Math.min(...this.msPerGroup);
    if (groups.some(({ name }) => this.blockedGroups.has(name))) return true;
    for (const { name } of groups) this.blockedGroups.add(name);
    return false;
  }

  endRound(): void {
    this.blockedGroups.clear();
  }
}
