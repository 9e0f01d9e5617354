import { expect, it } from '@jest/globals';
import { describeStores, throwError, listAll, startApp } from '../admin/app.ts';
import { createCliRunner } from './run-cli.ts';

describeStores('the CLI', (database) => {
  it('reports a missing schema until migrate has run', async () => {
    const runCommand = createCliRunner(database, 'fresh');
    expect(await runCommand(['stats'])).toMatchObject({
      code: 3,
      stderr: expect.stringContaining('nestjs-task-queue migrate'),
    });
    expect(await runCommand(['doctor'])).toMatchObject({ code: 1, stdout: expect.stringMatching(/PROBLEM +schema/) });
    expect((await runCommand(['migrate'])).code).toBe(0);
    const doctor = await runCommand(['doctor', '--json']);
    expect([doctor.json.findings.filter(({ ok }) => !ok), doctor.code]).toEqual([[], 0]);
    expect(doctor.json.findings).toContainEqual(expect.objectContaining({ check: 'notifications', ok: true }));
  });

  it('enqueues, finds, shows and retries a task', async () => {
    const app = await startApp(database, { handlers: { mail: throwError } });
    const runCommand = createCliRunner(database, app.schema);
    const { id } = (
      await runCommand(['enqueue', 'mail', '"No \\u001b[31mmailbox"', '--ref', 'order:7', '--priority', '-2', '--json'])
    ).json;
    await app.runDue();

    const list = await runCommand(['list', '--ref', ' 7 ', '--status', 'error', '--status', 'pending']);
    expect(list.stdout.split('\n')[1]).toMatch(
      new RegExp(`^${id} +mail +ERROR .* order:7 +No \\\\u001b\\[31mmailbox$`),
    );
    const show = await runCommand(['show', id]);
    expect(show.stdout).toMatch(/Priority +-2.*Payload.*Attempts.*failed.*Last stack/s);
    expect(show.stdout).not.toContain('\x1b');
    expect((await runCommand(['stats'])).stdout).toMatch(/^mail +0 +0 +0 +0 +0 +1 +0 /m);

    const [fingerprint] = /\b[\da-f]{16}\b/.exec((await runCommand(['failures'])).stdout)!;
    expect(await runCommand(['retry', '--fingerprint', fingerprint])).toMatchObject({
      code: 0,
      stdout: 'Retried 1 task.\n',
    });
    expect(await runCommand(['cancel', id, '999'])).toMatchObject({
      code: 1,
      stdout: 'Cancelled 1 task, and skipped 1.\n',
      stderr: expect.stringContaining('There is no task "999"'),
    });
    expect((await runCommand(['delete', id, '--json'])).json.count).toBe(1);
    expect((await runCommand(['show', id])).code).toBe(1);
  });

  it('pauses and resumes, and doctor reports paused and unhandled types', async () => {
    const app = await startApp(database, { worker: true, handlers: { sendMail: () => 1 } });
    const runCommand = createCliRunner(database, app.schema);
    expect((await runCommand(['resume', 'sendmail'])).stderr).toContain('Did you mean "sendMail"?');
    expect(await runCommand(['pause', 'sendMail'])).toEqual({ code: 0, stdout: 'Paused sendMail.\n', stderr: '' });
    const id = await app.enqueueTask('sendMail');
    await app.enqueueTask('orphan');

    const doctor = await runCommand(['doctor']);
    expect(doctor.code).toBe(1);
    expect(doctor.stdout).toMatch(/PROBLEM +workers +No live worker handles orphan \(1 task\)/);
    expect(doctor.stdout).toMatch(/PROBLEM +pauses +Paused: sendMail \(1 task\)/);
    expect((await runCommand(['workers'])).stdout).toMatch(/0\/25 +sendMail/);
    await runCommand(['resume', 'sendMail']);
    expect((await app.tasks.waitFor(id)).status).toBe('COMPLETED');

    await app.tasks.schedule('digest', { type: 'sendMail', cron: '0 3 1 1 *' });
    await runCommand(['pause', '--schedule', 'digest']);
    expect((await runCommand(['schedules'])).stdout).toMatch(/digest +sendMail +0 3 1 1 \* +UTC +paused/);
  });

  it('enqueues a file of several batches atomically, and reports the number of an invalid line', async () => {
    const app = await startApp(database);
    const runCommand = createCliRunner(database, app.schema);
    const validLines = Array.from({ length: 6_000 }, (_, n) => `{"type":"a","payload":${n}}\n`).join('');
    for (const [line, problem] of [
      ['{"type":"a","prioirty":1}', 'line 6002: prioirty is not an option. Did you mean "priority"?'],
      ['{"type":"a","after":["123456"]}', 'line 6002: after contains unknown task id "123456"'],
      ['{"type":"a",}', 'line 6002 is not valid JSON'],
    ]) {
      const { code, stderr } = await runCommand(['enqueue'], { input: `${validLines}\n${line}\n` });
      expect([code, stderr]).toEqual([2, expect.stringContaining(problem!)]);
    }
    expect(await listAll(app)).toEqual([]);

    const keyedLine = '{"type":"b","uniqueKey":1,"priority":5}\n';
    const result = await runCommand(['enqueue', '--file', 'tasks.jsonl', '--priority', '1', '--json'], {
      files: { 'tasks.jsonl': keyedLine + validLines + keyedLine },
    });
    expect(result.json).toEqual({ created: 6_001, duplicates: 1 });
    expect(await listAll(app, { type: 'b' })).toMatchObject([{ priority: 5 }]);

    const first = await runCommand(['list', '--type', 'a', '--limit', '1200', '--json']);
    const next = await runCommand(['list', '--type', 'a', '--limit', '1', '--cursor', first.json.cursor, '--json']);
    expect(new Set([...first.json.tasks, ...next.json.tasks].map(({ id }) => id)).size).toBe(1_201);
    expect(next.json.tasks[0].priority).toBe(1);
  });

  it('waits for the tasks of every --after', async () => {
    const app = await startApp(database);
    const [a, b, c] = await app.enqueueTasks(3, () => ({ type: 'a' }));
    const runCommand = createCliRunner(database, app.schema);
    const { id } = (await runCommand(['enqueue', 'b', 'null', '--after', `${a},${b}`, '--after', c!, '--json'])).json;
    expect((await app.admin.get(id)).dependencyCount).toBe(3);
  });

  it('suggests a type when a misspelt one matches nothing', async () => {
    const app = await startApp(database);
    await app.enqueueTask('sendMail');
    const runCommand = createCliRunner(database, app.schema);
    for (const command of ['retry', 'list', 'failures']) {
      expect((await runCommand([command, '--type', 'sendmail'])).stderr).toContain('Did you mean "sendMail"?');
    }
    expect(await runCommand(['retry', '--type', 'sendMail'])).toEqual({
      code: 0,
      stdout: 'Retried 0 tasks.\n',
      stderr: '',
    });
  });

  it('treats each line as a payload when the type is an argument', async () => {
    const app = await startApp(database);
    const { stdout } = await createCliRunner(database, app.schema)(['enqueue', 'a', '--file', '-'], {
      input: '{"type":"not this"}',
    });
    expect(stdout).toBe('Enqueued 1 task.\n');
    const [task] = await listAll(app);
    expect(await app.admin.get(task!.id)).toMatchObject({ type: 'a', payload: { type: 'not this' } });
  });
});
