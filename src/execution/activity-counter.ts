import type { Activity } from '../core/store/maintenance.store.js';
import type { AttemptOutcome } from '../core/task.js';

/** Sums a worker's completed and failed attempts by type, until they are written for the dashboard. */
export class ActivityCounter {
  private readonly byType = new Map<string, Activity>();

  record(type: string, outcome: AttemptOutcome, runMs: number, waitMs: number): void {
    if (outcome !== 'completed' && outcome !== 'failed') return;
    const activity = this.byType.getOrInsertComputed(type, createActivity);
    activity[outcome]++;
    activity.runMs += runMs;
    activity.maxRunMs = Math.max(activity.maxRunMs, runMs);
    activity.waitMs += waitMs;
  }

  /** Returns the totals and resets them. */
  takeTotals(): Activity[] {
    const totals = [...this.byType.values()];
    this.byType.clear();
    return totals;
  }
}

function createActivity(type: string): Activity {
  return { type, completed: 0, failed: 0, runMs: 0, maxRunMs: 0, waitMs: 0 };
}
