import { afterEach, beforeEach, expect, it } from '@jest/globals';
import { Logger } from '@nestjs/common';
import { IsEmail } from 'class-validator';
import { z } from 'zod';
import { describeStores, type AppSetup } from '../support/queue-app.ts';

const SECRET = 'card-4242';

class MailDto {
  @IsEmail() to!: string;
}

let lines: string[];
beforeEach(() => void (lines = []));
afterEach(() => Logger.overrideLogger(false));

/** Creates a logger for Nest or TypeORM whose `methods` append their text and parameters to `lines`. */
function createRecordingLogger(...methods: string[]): any {
  const record = (...values: unknown[]) => {
    const data = values.filter((value) => typeof value === 'string' || Array.isArray(value));
    lines.push(data.flat().join(' '));
  };
  return Object.fromEntries(methods.map((method) => [method, record]));
}

describeStores('the log', (store) => {
  store.useEmptyDatabase();

  async function bootWithLoggers(handlers: AppSetup['handlers']) {
    const logger = createRecordingLogger(
      'log',
      'logQuery',
      'logQueryError',
      'logQuerySlow',
      'logSchemaBuild',
      'logMigration',
    );
    const app = await store.boot({ handlers, options: { worker: false }, typeorm: { logging: 'all', logger } });
    Logger.overrideLogger(createRecordingLogger('log', 'error', 'warn', 'debug', 'verbose'));
    return app;
  }

  it("has no payload, result or progress, even with TypeORM's query log on", async () => {
    const appWithoutHandlers = await store.boot();
    const work = async (payload, task) => {
      await store.write(task, 'written');
      task.progress(payload);
      await app.tasks.enqueue('next', payload, { session: task.session });
      if (task.attempt === 1) throw new Error('refused');
      return payload;
    };
    const app = await bootWithLoggers({
      work: [{ retries: 1, backoff: 0 }, work],
      next: () => Promise.reject(new Error('gone')),
      dto: [{ payload: MailDto }, () => {}],
      schema: [{ payload: z.object({ to: z.email() }) }, () => {}],
    });
    await app.transaction(async (options) => {
      await app.tasks.enqueue('work', { card: SECRET }, { ...options, uniqueKey: 'k' });
      await app.tasks.enqueueMany([{ type: 'work', payload: SECRET }], options);
      await app.tasks.schedule('nightly', { type: 'work', cron: '0 3 * * *', payload: SECRET, ...options });
    });
    for (const type of ['dto', 'schema']) {
      for (const payload of [{ to: SECRET }, SECRET, [SECRET]]) await appWithoutHandlers.tasks.enqueue(type, payload);
    }
    await app.execution.runDue();

    expect(lines.filter((line) => line.includes('failed attempt 1'))).toHaveLength(2);
    expect(lines.filter((line) => line.includes('ended in ERROR'))).toHaveLength(8);
    expect(lines.some((line) => line.startsWith('INSERT INTO ledger'))).toBe(store.kind === 'postgres');
    expect(lines.filter((line) => line.includes(SECRET))).toEqual([]);
  });

  it('writes an error as one truncated line, and limits the rate of lines', async () => {
    const error = new Error(`one\n[Nest] LOG forged${'!'.repeat(5_000)}`);
    const app = await bootWithLoggers({ fail: () => Promise.reject(error) });
    await app.tasks.enqueueMany(Array.from({ length: 500 }, () => ({ type: 'fail' })));
    await app.execution.runDue();
    const failures = lines.filter((line) => line.includes('ended in ERROR'));
    expect(failures[0]).toMatch(/^Task \S+ \("fail"\) ended in ERROR: "one\\n\[Nest\] LOG forged!{1,300}…"/);
    expect(failures.length).toBeLessThan(250);
  });
});
