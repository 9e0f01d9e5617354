import { expect } from '@jest/globals';
import { waitUntil } from '../support/expectations.ts';
import type { AppProcess } from './app-process.ts';
import type { LedgerEntry } from './app.ts';
import type { UpgradeDatabase } from './databases.ts';
import type { Release } from './releases.ts';

const TYPES = ['plain', 'nonTransactional', 'limited', 'ordered'];
const GROUPS = ['a', 'b', 'c', 'd'];

/** A continuous load of tasks with unique keys, without a transaction, with a concurrency limit and in ordered groups. */
export class Workload {
  private readonly ids: string[] = [];
  private roundCount = 0;

  constructor(private readonly database: UpgradeDatabase) {}

  /** Enqueues through `apps` in round robin until `work` settles, and returns its result. */
  async runDuring<T>(apps: AppProcess[], work: Promise<T>): Promise<T> {
    let isSettled = false;
    void Promise.allSettled([work]).then(() => (isSettled = true));
    while (!isSettled) await this.enqueueRound(apps[this.roundCount % apps.length]!);
    return work;
  }

  /** Enqueues through `apps` until each of `releases` has run 5 more tasks of each type. */
  runUntilProcessedBy(apps: AppProcess[], releases: Release[]): Promise<void> {
    const earlierIds = new Set(this.ids);
    const isProcessed = async () => {
      const entries = (await this.readEntries()).filter(({ id }) => !earlierIds.has(id));
      const groups = Map.groupBy(entries, ({ release, type }) => `${release} ${type}`);
      return releases.every((release) => TYPES.every((type) => (groups.get(`${release} ${type}`)?.length ?? 0) >= 5));
    };
    return this.runDuring(apps, waitUntil(isProcessed));
  }

  /** Stops `lastApp` once all tasks have run, and checks that each committed once, in order and within its limit. */
  async expectCorrectLedger(lastApp: AppProcess): Promise<void> {
    await waitUntil(async () => (await this.readEntries()).length >= this.ids.length);
    await lastApp.stop();
    const entries = (await this.readEntries()).sort((a, b) => a.startedAt - b.startedAt);

    expect(entries.map(({ id }) => id).sort()).toEqual(this.ids.toSorted());
    expect(getMaxConcurrency(entries.filter(({ type }) => type === 'limited'))).toBeLessThanOrEqual(2);
    for (const group of GROUPS) {
      const groupEntries = entries.filter((entry) => entry.group === group);
      expect(groupEntries.map(({ data }) => data)).toEqual([...Array(this.roundCount).keys()]);
      expect(getMaxConcurrency(groupEntries)).toBe(1);
    }
  }

  private async readEntries(): Promise<LedgerEntry[]> {
    return (await this.database.readLedger()).filter(({ type }) => TYPES.includes(type));
  }

  /** Waits only for the previous round's limited and ordered tasks, so the queue neither empties nor grows. */
  private async enqueueRound({ tasks }: AppProcess): Promise<void> {
    const previousIds = this.ids.slice(-2 * GROUPS.length);
    const round = this.roundCount++;
    const results = await tasks.enqueueMany([
      ...Array.from({ length: 16 }, () => ({ type: 'plain', payload: {} })),
      ...GROUPS.map((key) => ({ type: 'plain', payload: {}, uniqueKey: `${round} ${key}`, uniqueFor: '1h' })),
      ...GROUPS.map(() => ({ type: 'nonTransactional', payload: { durationMs: 20 } })),
      ...GROUPS.map(() => ({ type: 'limited', payload: { durationMs: 10 } })),
      ...GROUPS.map((group) => ({ type: 'ordered', group, payload: { durationMs: 5, data: round } })),
    ]);
    this.ids.push(...results.map(({ id }) => id));
    await Promise.all(previousIds.map((id) => tasks.waitFor(id, { timeout: false })));
  }
}

/** Returns the largest number of `entries` whose handlers ran at the same time. */
function getMaxConcurrency(entries: LedgerEntry[]): number {
  const countRunning = (time: number) =>
    entries.filter((entry) => entry.startedAt <= time && time < entry.endedAt).length;
  return Math.max(...entries.map(({ startedAt }) => countRunning(startedAt)));
}
