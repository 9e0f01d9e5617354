import { once } from 'node:events';
import { mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { get } from 'node:http';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { afterAll, beforeAll, describe, expect, it } from '@jest/globals';
import { getButton, useBrowser } from '../dashboard/browser.ts';
import { afterFile, describeWith, forkEntry, useMongo, usePostgres } from '../support/index.ts';

/** Runs the example in an empty directory, so that a developer's .env file has no effect. */
async function startExample(env: Record<string, string>, dotEnv?: string) {
  const cwd = mkdtempSync(join(tmpdir(), 'task-queue-example-'));
  afterFile(() => rmSync(cwd, { recursive: true }));
  if (dotEnv) writeFileSync(join(cwd, '.env'), dotEnv);
  const child = await forkEntry('example/main.ts', {
    cwd,
    silent: true,
    env: { DATABASE_URL: undefined, MONGODB_URL: undefined, PORT: '0', ...env },
  });
  const output = await new Promise<string>((resolve, reject) => {
    let text = '';
    for (const stream of [child.stdout!, child.stderr!]) {
      stream.on('data', (chunk) => (text += chunk).includes('New order') && resolve(text));
    }
    child.once('close', () => reject(new Error(text)));
  });
  const dashboardUrl = /Dashboard +(\S+)/.exec(output)![1]!;
  const { origin } = new URL(dashboardUrl);
  const fetchJson = async (path: string, init?: RequestInit): Promise<any> => (await fetch(origin + path, init)).json();
  const stop = async () => {
    child.kill('SIGINT');
    await once(child, 'exit');
  };
  return { output, dashboardUrl, origin, fetchJson, stop };
}

async function expectWorkingShop(database: string, env: Record<string, string>, dotEnv?: string) {
  const { output, dashboardUrl, fetchJson, stop } = await startExample(env, dotEnv);
  expect(output).toContain(`running on ${database}`);
  expect(output).toMatch(/sendConfirmation +COMPLETED/);
  expect(output).toMatch(/sendConfirmation +ERROR +552 The mailbox/);
  expect(output).toMatch(/askForReview +PENDING +scheduled for/);
  expect(dashboardUrl).toMatch(/^http:\/\/127\.0\.0\.1:\d+\/admin\/tasks\/ui$/);

  const listConfirmedFlags = async () => (await fetchJson('/orders')).map((order) => order.confirmed);
  expect(await listConfirmedFlags()).toEqual([false, true]);

  const postJson = (path: string, fields: Record<string, string>) =>
    fetchJson(path, { method: 'POST', headers: { 'content-type': 'application/json' }, body: JSON.stringify(fields) });
  expect(await postJson('/orders', { email: 'nobody', item: 'mug' })).toMatchObject({ statusCode: 400 });
  expect(await postJson('/admin/tasks/retry', { status: 'ERROR' })).toMatchObject({ count: 1 });
  await Promise.all(Array.from({ length: 20 }, () => postJson('/orders', { email: 'you@example.com', item: 'mug' })));
  const getCounts = async () => (await fetchJson('/admin/tasks/stats')).total.counts;
  while (await getCounts().then(({ completed, error }) => completed + error < 22)) await sleep(100);
  expect(await listConfirmedFlags()).toEqual(Array(22).fill(true));

  for (const path of ['series', 'failures', 'workers', 'schedules']) {
    expect(await fetchJson(`/admin/tasks/${path}`)).not.toHaveProperty('statusCode');
  }
  await stop();
}

describe('the example', () => {
  it('runs on PGlite where PostgreSQL is not installed', () => expectWorkingShop('PGlite', { POSTGRES_BIN: 'none' }));

  describeWith('postgres', 'with PostgreSQL', () => {
    const database = usePostgres();

    it('starts a private cluster', () => expectWorkingShop('a private, temporary PostgreSQL', {}));

    it('uses DATABASE_URL from a .env file saved on Windows', async () => {
      await expectWorkingShop('PostgreSQL at DATABASE_URL', {}, `\uFEFFDATABASE_URL = ${database.url} \r\n\r\n`);
      expect(await database.query('SELECT id FROM example_order')).toHaveLength(22);
    });
  });

  describeWith('postgres', 'while it is running', () => {
    const database = usePostgres();
    let example: Awaited<ReturnType<typeof startExample>>;
    beforeAll(async () => void (example = await startExample({ DATABASE_URL: database.url })));
    afterAll(() => example.stop());

    it('rejects an admin request with a foreign Host header', async () => {
      const request = get(`${example.origin}/admin/tasks`, { headers: { host: 'shop.example' } });
      const [response] = await once(request, 'response');
      expect(response.resume().statusCode).toBe(403);
    });

    it('tells a second instance what to do about the port that is in use', async () => {
      const { port } = new URL(example.origin);
      await expect(startExample({ DATABASE_URL: database.url, PORT: port })).rejects.toThrow(
        `Cannot listen on port ${port}. Set PORT`,
      );
    });
  });

  describeWith('mongo', 'with MongoDB', () => {
    const database = useMongo();

    it('uses MONGODB_URL', async () => {
      await expectWorkingShop('MongoDB', { MONGODB_URL: database.url });
      expect(await database.db.collection('example_order').countDocuments()).toBe(22);
    });
  });

  describeWith('chromium', 'in a browser', () => {
    const open = useBrowser();
    const postgres = usePostgres();

    async function expectRetryToSendMail(env: Record<string, string>) {
      const { dashboardUrl, fetchJson, stop } = await startExample(env);
      const page = await open(dashboardUrl);
      await page.getByRole('link', { name: /mailbox/ }).click();
      await page.getByRole('table', { name: 'Tasks' }).getByText('sendConfirmation').click();
      await page.getByText('Why it failed').waitFor();
      await getButton(page, 'Retry').click();
      await page.getByRole('region', { name: 'Timeline' }).getByText('Completed').waitFor();
      expect(await fetchJson('/orders')).toMatchObject([{ confirmed: true }, { confirmed: true }]);
      await stop();
    }

    it('sends the failed mail when it is retried from the dashboard', () =>
      expectRetryToSendMail({ DATABASE_URL: postgres.url }));

    describeWith('mongo', 'on MongoDB', () => {
      const database = useMongo();

      it('sends the failed mail when it is retried from the dashboard', () =>
        expectRetryToSendMail({ MONGODB_URL: database.url }));
    });
  });
});
