import { QueueRuntime } from '../../../src/core/queue-runtime.ts';
import { setTimeout as sleep } from 'node:timers/promises';
import { expect, it } from '@jest/globals';
import * as fc from 'fast-check';
import { getOutcomes, createManualWorker, getStore } from '../../support/faults.ts';
import { describeStores } from '../../support/queue-app.ts';
import { Model } from './model.ts';
import { type Real, COMMANDS } from './commands.ts';

describeStores("the task's state machine", (store) => {
  it('follows the model through any order of commands, including stale and repeated ones', async () => {
    const app = await store.boot({ options: { worker: false, notify: false } });
    const reachedCases = new Set<string>();
    let runCount = 0;

    const property = fc.asyncProperty(fc.commands(COMMANDS, { maxCommands: 60, size: 'max' }), async (commands) => {
      const model = new Model();
      const workers = [await createManualWorker(app, store, 3_600_000), await createManualWorker(app, store, 1)];
      await sleep(3);
      const real: Real = {
        store: getStore(app),
        runtime: app.nest.get(QueueRuntime),
        type: `run ${++runCount}`,
        workers: workers.map(({ id }) => id),
        commit: ({ task: { id }, claim, worker }) =>
          workers[worker]!.begin({ id, claim, claimedAt: Date.now() } as any).writeAndCommit(`${id}.${claim}`),
        recordCase: (name) => void reachedCases.add(name),
      };
      const earlierEntryCount = (await store.readLedger()).length;
      await fc.asyncModelRun(() => ({ model, real }), commands);

      const committed = model.tasks.filter(({ committedBy }) => committedBy !== undefined);
      expect((await store.readLedger()).slice(earlierEntryCount).sort()).toEqual(
        committed.map(({ id, committedBy }) => `${id}.${committedBy}`).sort(),
      );
      for (const { id, status, outcomes } of model.tasks) {
        if (status !== 'deleted') expect(await getOutcomes(app, id)).toEqual(outcomes);
      }
    });
    await fc.assert(property, { seed: Number(process.env.MODEL_SEED ?? 1), numRuns: 60 });

    expect([...reachedCases].sort()).toEqual([
      'a cancel that lost to a commit',
      'a commit',
      'a fence that is applied',
      'a fence that is committed',
      'a fence that is stale',
      'a fenced commit',
      'a retry',
      'a stale report',
    ]);
  }, 600_000);
});
