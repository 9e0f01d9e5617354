import { type ChildProcess, execFile } from 'node:child_process';
import { once } from 'node:events';
import { readFileSync, writeFileSync } from 'node:fs';
import { type AddressInfo, createServer } from 'node:net';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { expect, it } from '@jest/globals';
import { runTasks } from 'nestjs-task-queue/testing';
import { bundleEntry, forkEntry } from '../support/index.ts';
import { describePostgres } from '../support/queue-app.ts';
import { readCodeBlocks, PAGES, readProjectFile, createTempDirectory, writeSamples } from './pages.ts';

const HOST = '127.0.0.1';

async function findFreePort(): Promise<string> {
  const server = createServer().listen(0, HOST);
  await once(server, 'listening');
  const { port } = server.address() as AddressInfo;
  await once(server.close(), 'close');
  return String(port);
}

function waitForOutput(child: ChildProcess, text: string): Promise<void> {
  let output = '';
  return new Promise((resolve, reject) => {
    for (const stream of [child.stdout!, child.stderr!]) {
      stream.on('data', (data) => (output += data).includes(text) && resolve());
    }
    child.once('close', () => reject(new Error(`The app ended before it printed "${text}":\n${output}`)));
  });
}

/** Writes the README's app with the Prometheus recipe, changed only to use free loopback ports and log its start. */
function writeQuickStart(metricsPort: string): string {
  const directory = createTempDirectory();
  for (const page of ['README.md', 'docs/observability.md']) writeSamples(page, directory);
  const main = join(directory, 'src/main.ts');
  const code = readFileSync(main, 'utf8').replace('?? 3000);', `?? 3000, '${HOST}'); console.log('listening');`);
  expect(code).toContain(HOST);
  writeFileSync(main, `import './metrics.js';\n${code}`);

  const metricsPath = join(directory, 'src/metrics.ts');
  const exporterOptions = `{ host: '${HOST}', port: ${metricsPort} }`;
  const metricsCode = readFileSync(metricsPath, 'utf8').replace('Exporter()', `Exporter(${exporterOptions})`);
  expect(metricsCode).toContain(exporterOptions);
  writeFileSync(metricsPath, metricsCode);
  return main;
}

describePostgres('the samples', (store) => {
  store.useEmptyDatabase();

  const runNode = async (entry: string, args: string[] = []) => {
    const env = { ...process.env, DATABASE_URL: store.url, MONGODB_URL: '' };
    return promisify(execFile)(process.execPath, [await bundleEntry(entry), ...args], {
      env,
      cwd: createTempDirectory(),
    });
  };

  it("lead from the README's order to a failed mail, and to its retry", async () => {
    const [port, metricsPort] = [await findFreePort(), await findFreePort()];
    const main = writeQuickStart(metricsPort);
    const startApp = async (extraEnv = {}) => {
      const env = { DATABASE_URL: store.url, ADMIN_TOKEN: 'secret', PORT: port, ...extraEnv };
      const app = await forkEntry(main, { env, silent: true });
      await waitForOutput(app, 'listening');
      return app;
    };
    const stopApp = (app: ChildProcess) => app.kill() && once(app, 'exit');
    const url = `http://${HOST}:${port}`;
    const fetchAdmin = (token: string) =>
      fetch(`${url}/admin/tasks?refId=1`, { headers: { authorization: `Bearer ${token}` } });

    const failingApp = await startApp({ MAIL_DOWN: '1' });
    const order = { method: 'POST', body: new URLSearchParams({ email: 'ada@example.com' }) };
    await Promise.all([waitForOutput(failingApp, 'ended in ERROR'), fetch(`${url}/orders`, order)]);
    expect((await fetchAdmin('wrong')).status).toBe(403);
    expect(await (await fetchAdmin('secret')).text()).toContain('The mail server is down');
    const metrics = await (await fetch(`http://${HOST}:${metricsPort}/metrics`)).text();
    expect(metrics).toMatch(/^task_queue_errors_total{type="sendMail".*} 1$/m);
    expect(metrics).toMatch(/^task_queue_tasks{type="sendMail",state="error".*} 1$/m);
    await stopApp(failingApp);

    const workingApp = await startApp();
    const mailed = waitForOutput(workingApp, 'Mailed ada@example.com');
    const [listArgs, retryArgs] = [...readProjectFile('README.md').matchAll(/^npx nestjs-task-queue (.*)$/gm)].map(
      ([, args]) => args!.split(' '),
    );
    expect((await runNode('src/cli/main.ts', listArgs)).stdout).toContain('The mail server is down');
    await Promise.all([runNode('src/cli/main.ts', retryArgs), mailed]);
    await stopApp(workingApp);
  }, 120_000);

  it.each(['enqueue', 'handler', 'flow'])('pass the %s test of the testing guide', async (name) => {
    const directory = createTempDirectory();
    writeSamples('docs/testing.md', directory);
    await expect(runNode(join(directory, `${name}.test.ts`))).resolves.toBeDefined();
  });

  it('enqueue from SQL and from a trigger', async () => {
    const sent: string[] = [];
    const app = await store.boot({
      options: { worker: false },
      handlers: { sendMail: ({ to }) => void sent.push(to) },
    });
    for (const { code } of readCodeBlocks('docs/transactions.md', 'sql')) await store.query(code);
    await runTasks(app.nest, { within: '2h' });
    expect(sent).toEqual(['grace@example.com', 'ada@example.com']);
    expect(await app.tasks.findByRef({ table: 'signup', id: 1 })).toMatchObject([{ status: 'COMPLETED' }]);
  });

  it.each(PAGES.filter((page) => readCodeBlocks(page, 'sql').length > 0))('of SQL in %s run', async (page) => {
    await store.boot();
    for (const { code } of readCodeBlocks(page, 'sql')) await expect(store.query(code)).resolves.toBeDefined();
  });
});
