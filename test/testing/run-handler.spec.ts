import { expect, it } from '@jest/globals';
import { type BatchContext, type TaskContext, TaskHandler } from 'nestjs-task-queue';
import { runBatchHandler, runHandler } from 'nestjs-task-queue/testing';
import { z } from 'zod';

class Service {
  @TaskHandler('run', { retries: 2 })
  run(_: unknown, task: TaskContext) {
    return this.body(task);
  }

  @TaskHandler('year', { payload: z.object({ at: z.coerce.date() }) })
  year({ at }: { at: Date }) {
    return at.getUTCFullYear();
  }

  @TaskHandler('label', { batch: { size: 2 } })
  label(names: string[], batch: BatchContext) {
    return names.map((name, index) => `${batch.tasks[index]!.id}:${name}`);
  }

  constructor(private readonly body: (task: TaskContext) => unknown = () => {}) {}
}

it('creates the context of a first attempt, and applies overrides', async () => {
  const service = new Service(async (task) => [
    `${task.attempt}/${task.maxAttempts}`,
    task.ref,
    (await task.dependencies()).map(({ result }) => result),
    await task.outsideTransaction(async (manager) => manager ?? null),
  ]);
  expect((await runHandler(service, 'run')).result).toEqual(['1/3', null, [], null]);
  const context = { attempt: 3, ref: { table: 'order', id: 7 }, dependencies: [{ result: 5 }], manager: 'mock' };
  const { result } = await runHandler(service, 'run', null, context);
  expect(result).toEqual(['3/3', { table: 'order', id: '7' }, [5], 'mock']);
});

it('validates and converts the payload, and rejects a result that could not be stored', async () => {
  expect((await runHandler(new Service(), 'year', { at: '2030-05-01' })).result).toBe(2030);
  await expect(runHandler(new Service(), 'year', { at: 'soon' })).rejects.toMatchObject({ field: 'payload.at' });
  await expect(runHandler(new Service(() => new Map()), 'run')).rejects.toThrow('result is of type Map');
});

it('reports progress and a snooze, and runs afterCommit only after a success', async () => {
  const committed: unknown[] = [];
  const service = new Service((task) => {
    task.afterCommit(() => committed.push(task.attempt));
    task.progress(Number(task.lastProgress) + 1);
    if (task.attempt === 1) throw task.snooze('5m');
    if (task.attempt === 2) throw new Error('refused');
    return task.lastProgress;
  });
  expect(await runHandler(service, 'run')).toEqual({ result: null, progress: [1], snoozedMs: 300_000 });
  await expect(runHandler(service, 'run', null, { attempt: 2 })).rejects.toThrow('refused');
  expect(await runHandler(service, 'run', null, { attempt: 3, lastProgress: 8 })).toEqual({ result: 9, progress: [9] });
  expect(committed).toEqual([3]);
});

it('calls a batch handler', async () => {
  expect((await runBatchHandler(new Service(), 'label', ['a', 'b'])).result).toEqual(['1:a', '2:b']);
  expect((await runHandler(new Service(), 'label', 'a')).result).toBe('1:a');
  await expect(runBatchHandler(new Service(), 'label', ['a', 'b', 'c'])).rejects.toThrow('the limit is 2');
});

it('reports the invalid argument of a call', async () => {
  await expect(runHandler(new Service(), 'yaer')).rejects.toThrow('Did you mean "year"?');
  await expect(runHandler(Service, 'year')).rejects.toThrow('Pass an instance');
  await expect(runBatchHandler(new Service(), 'run', [1])).rejects.toThrow('Use runHandler');
  await expect(runHandler(new Service(), 'run', null, { atempt: 2 } as never)).rejects.toThrow('"attempt"');
});
