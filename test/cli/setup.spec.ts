import { mkdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { beforeAll, expect, it } from '@jest/globals';
import { build } from 'esbuild';
import { findProjectRoot } from '../../tools/servers/programs.ts';
import { startPgBouncer } from '../../tools/servers/pgbouncer.ts';
import { describeStores } from '../admin/app.ts';
import { afterFile, describeWith, useMongo, usePostgres } from '../support/index.ts';
import { runCli, spawnCli } from './run-cli.ts';

it.each([
  [['--help'], 0, /Exit codes/],
  [['--version'], 0, /^\d+\.\d+\.\d+/],
  [['enqueue', '--help'], 0, /--file.*--url/s],
  [['stast'], 2, /Did you mean stats/],
  [['stats'], 2, /Set DATABASE_URL or MONGODB_URL/],
  [['stats', '--url', 'mysql://app:hunter2@db'], 2, /^error: --url must start with postgres:\/\/ or mongodb:\/\/\.\n$/],
  [['retry'], 2, /Pass task ids, or a filter/],
  [['cancel', '--type', 'a', '--type', 'b'], 2, /--type is repeated/],
  [['failures', '--type', 'a', '--type', 'b'], 2, /--type is repeated/],
  [['enqueue', '--file', 'a.jsonl', '--file', 'b.jsonl'], 2, /--file is repeated/],
  [['--schema', 'a', 'stats', '--schema', 'b'], 2, /--schema is repeated/],
  [['cancel', '--ref', ':7'], 2, /--ref has no table before its colon/],
  [['stats', '--store', 'MongoDB'], 2, /No mongodb database is set/],
  [['stats', '--store', 'redis'], 2, /--store must be one of "postgres", "mongodb"/],
  [['stats', '--dotenv', '.'], 2, /There is no file "\."/],
  [['enqueue', 'a', '{to:1}'], 2, /payload is not valid JSON/],
  [['enqueue', 'a', '--delay', 'soon'], 2, /delay must be/],
  [['enqueue', '--file', 'missing.jsonl'], 2, /no file "missing.jsonl"/],
  [['migrate', '--sql', '--schema', 'a"b'], 2, /schema must be/],
])('handles %j without a database', async (args, code, text) => {
  const result = await runCli(args);
  expect([result.code, result.stdout + result.stderr]).toEqual([code, expect.stringMatching(text)]);
});

describeWith('postgres', 'finding the database', () => {
  const database = usePostgres();
  const getMissingDatabaseUrl = () =>
    database.url.replace('postgres@', 'postgres:hunter2@').replace(database.name, 'missing');

  it('prints SQL that a DBA can run, twice', async () => {
    const { stdout } = await runCli(['migrate', '--sql']);
    await database.query(stdout);
    await database.query(stdout);
    expect((await runCli(['doctor', '--url', database.url])).code).toBe(0);
  });

  it('reads .env as Windows saves it, after the environment', async () => {
    const files = { '.env': `\uFEFFDATABASE_URL = "${database.url}" # local\r\nPORT=1\r\n` };
    expect((await runCli(['migrate'], { files })).code).toBe(0);
    const { code, stderr } = await runCli(['migrate'], { files, env: { DATABASE_URL: getMissingDatabaseUrl() } });
    expect([code, stderr]).toEqual([
      3,
      'error: Cannot connect to the database in DATABASE_URL: database "missing" does not exist\n',
    ]);
    expect(
      (await runCli(['migrate', '--dotenv', '.env'], { files, env: { DATABASE_URL: getMissingDatabaseUrl() } })).code,
    ).toBe(0);
  });

  it('requires --store when two databases are configured', async () => {
    const env = { DATABASE_URL: database.url, MONGODB_URL: getMissingDatabaseUrl().replace('postgres:', 'mongodb:') };
    expect(await runCli(['migrate'], { env })).toMatchObject({
      code: 2,
      stderr: expect.stringContaining('--store postgres'),
    });
    expect((await runCli(['migrate', '--store', 'postgres'], { env })).code).toBe(0);
  });
});

describeWith(['postgres', 'pgbouncer'], 'behind PgBouncer', () => {
  const database = usePostgres();

  it('works, and doctor reports that notifications are lost', async () => {
    const { url, stop } = await startPgBouncer(database.url);
    afterFile(stop);
    await runCli(['migrate', '--url', url]);
    const { code, stdout } = await runCli(['doctor', '--url', url]);
    expect([code, stdout]).toEqual([1, expect.stringMatching(/ok +workers.*PROBLEM +notifications/s)]);
  });
});

describeWith('mongo', 'a MongoDB URL without a database', () => {
  const database = useMongo();

  it('needs --db', async () => {
    const env = { MONGODB_URL: database.url.replace(database.name, '') };
    expect(await runCli(['migrate'], { env })).toMatchObject({ code: 2, stderr: expect.stringContaining('--db') });
    await runCli(['migrate', '--db', database.name], { env });
    expect((await runCli(['stats', '--url', database.url])).code).toBe(0);
  });
});

describeStores('with only one driver installed', (database) => {
  const outdir = join(findProjectRoot(), '.build/cli-split');

  // Code splitting keeps the lazy imports lazy, as they are in the package.
  beforeAll(async () => {
    mkdirSync(outdir, { recursive: true });
    const entryPoints = [join(findProjectRoot(), 'src/cli/main.ts')];
    await build({
      entryPoints,
      outdir,
      bundle: true,
      splitting: true,
      packages: 'external',
      platform: 'node',
      format: 'esm',
      outExtension: { '.js': '.mjs' },
    });
    writeFileSync(
      join(outdir, 'hide.mjs'),
      `export const resolve = (name, context, next) => next(process.env.HIDDEN.split(' ').includes(name) ? 'not-installed' : name, context);`,
    );
  });

  const spawnWithout = (hiddenPackages: string, args: string[], input?: string) =>
    spawnCli(['--no-warnings', '--loader', join(outdir, 'hide.mjs'), join(outdir, 'main.mjs'), ...args], {
      env: { DATABASE_URL: database.url, HIDDEN: `class-validator class-transformer @nestjs/core ${hiddenPackages}` },
      input,
    });

  it('runs as a process without the other driver, and reports its own if that is missing', async () => {
    const [ownDriver, otherDriver] = 'client' in database ? ['mongodb', 'typeorm pg'] : ['typeorm pg', 'mongodb'];
    expect(await spawnWithout(otherDriver, ['migrate'])).toMatchObject({ code: 0, stderr: '' });
    expect(await spawnWithout(otherDriver, ['enqueue'], '{"type":"a"}\n')).toEqual({
      code: 0,
      stdout: 'Enqueued 1 task.\n',
      stderr: '',
    });
    expect(await spawnWithout(ownDriver, ['stats'])).toMatchObject({
      code: 2,
      stderr: expect.stringContaining(`npm install ${ownDriver}`),
    });
  });
});
