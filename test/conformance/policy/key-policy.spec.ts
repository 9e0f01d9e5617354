import { describe, expect, it } from '@jest/globals';
import { decideInsert, getRunAt } from '../../../src/core/key-policy.ts';
import type { NewTask } from '../../../src/core/store/request.store.ts';
import { waitUntil } from '../../support/expectations.ts';
import { describeStores } from '../../support/queue-app.ts';
import { HOUR } from '../../support/time.ts';
import { createTaskDriver, STATUSES, type TaskDriver } from './task-driver.ts';

type KeyOptions = Pick<NewTask, 'uniqueForMs' | 'debounce' | 'delayMs'>;

const EXPIRING_UNIQUE_FOR_MS = 1;
/** A store may estimate the database's time. The delays in this file differ by far more than this. */
const CLOCK_TOLERANCE_MS = 1_000;

const FIRST_TASKS: Array<[string, KeyOptions]> = [
  ['uniqueKey', {}],
  ['uniqueKey with uniqueFor', { uniqueForMs: HOUR }],
  ['uniqueKey with a uniqueFor that expires', { uniqueForMs: EXPIRING_UNIQUE_FOR_MS }],
  ['debounce', { debounce: {} }],
];

const NEW_TASKS: Array<[string, KeyOptions]> = [
  ['uniqueKey', {}],
  ['debounce', { debounce: {} }],
  ['debounce within maxWait', { debounce: { maxWaitMs: 3 * HOUR }, delayMs: 2 * HOUR }],
  ['debounce beyond maxWait', { debounce: { maxWaitMs: HOUR }, delayMs: 2 * HOUR }],
];

/** The tasks of one type and key. Each insert is compared with what `decideInsert` returns for the stored tasks. */
class KeyHistory {
  private readonly uniqueForMsById = new Map<string, number | undefined>();
  private insertCount = 0;

  /** `type` is unique to the case and describes it, so it identifies the case in a failed assertion. */
  constructor(
    private readonly driver: TaskDriver,
    private readonly type: string,
  ) {}

  async insertAndCompare(options: KeyOptions) {
    const { type } = this;
    const { requests } = this.driver.store;
    const payload = ++this.insertCount;
    const task: NewTask = { type, key: 'key', payload: String(payload), ...options };
    const before = await this.findTasks();
    const startedAt = await this.getTime();
    const { id, created } = (await requests.insert([task]))[0]!;
    const finishedAt = await this.getTime();
    if (created) this.uniqueForMsById.set(id, options.uniqueForMs);
    const after = await this.findTasks();

    const decision = decideInsert(task, before, startedAt);
    const isUpdate = decision.action === 'debounce';
    if (decision.action === 'deduplicate' || isUpdate) {
      expect({ type, id, created }).toEqual({ type, id: decision.owner.id, created: false });
    } else {
      expect({ type, created }).toEqual({ type, created: true });
    }
    const isUnchanged = (stored: { id: string }) => decision.action === 'deduplicate' || stored.id !== id;
    expect(after.filter(isUnchanged)).toEqual(before.filter(isUnchanged));
    if (decision.action !== 'deduplicate') {
      const stored = after.find((candidate) => candidate.id === id)!;
      const getExpectedRunAt = (now: number) => {
        const decisionAtTime = decideInsert(task, before, now);
        return decisionAtTime.action === 'debounce' ? decisionAtTime.runAt : getRunAt(task, now);
      };
      expect(stored).toMatchObject({ type, status: 'PENDING', payload });
      expect(stored.runAt.getTime()).toBeGreaterThanOrEqual(getExpectedRunAt(startedAt - CLOCK_TOLERANCE_MS));
      expect(stored.runAt.getTime()).toBeLessThanOrEqual(getExpectedRunAt(finishedAt + CLOCK_TOLERANCE_MS));
    }
    return { id, action: decision.action };
  }

  /** Waits until no task is within `EXPIRING_UNIQUE_FOR_MS` of its end, where the decision would depend on timing. */
  async waitForExpiry(): Promise<void> {
    const lastFinishedAt = Math.max(...(await this.findTasks()).map(({ finishedAt }) => Number(finishedAt)));
    await waitUntil(async () => (await this.getTime()) > lastFinishedAt + 10 * EXPIRING_UNIQUE_FOR_MS);
  }

  private async findTasks() {
    const tasks = await this.driver.store.requests.find({ ids: [...this.uniqueForMsById.keys()] });
    return tasks.map((task) => ({ ...task, uniqueForMs: this.uniqueForMsById.get(task.id) }));
  }

  private async getTime(): Promise<number> {
    return (await this.driver.store.schedules.getTime()).getTime();
  }
}

describeStores('an insert with a key', (store) => {
  describe.each(NEW_TASKS)('of %s', (_, options) => {
    it.each([
      ['no successor', false],
      ['a debounced successor', true],
    ])('follows decideInsert after any task with %s', async (_title, hasSuccessor) => {
      const driver = await createTaskDriver(store);
      for (const status of STATUSES) {
        for (const [name, firstOptions] of FIRST_TASKS) {
          const type = `after a ${status} task with ${name}`;
          const history = new KeyHistory(driver, type);
          const first = await history.insertAndCompare(firstOptions);
          if (status !== 'PENDING') expect(await driver.claimAll(type)).toEqual([first.id]);
          if (hasSuccessor) await history.insertAndCompare({ debounce: {} });
          await driver.finishTask(first.id, status);
          await driver.resolveDependents([first.id]);
          if (firstOptions.uniqueForMs === EXPIRING_UNIQUE_FOR_MS) await history.waitForExpiry();

          const { id, action } = await history.insertAndCompare(options);
          if (options.delayMs || (action !== 'create' && action !== 'createSuccessor')) continue;
          await driver.resolveDependents([]);
          const isClaimable = (await driver.claimAll(type)).includes(id);
          expect({ type, isClaimable }).toEqual({ type, isClaimable: action === 'create' });
        }
      }
    });
  });
});
