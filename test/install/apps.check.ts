import { randomUUID } from 'node:crypto';
import { cpSync, existsSync, mkdtempSync, rmSync, symlinkSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { beforeAll, describe, expect, it, jest } from '@jest/globals';
import { startPostgres } from '../../tools/servers/postgres.ts';
import { findProjectRoot } from '../../tools/servers/programs.ts';
import { afterFile, createMongoDatabase, queryOnce } from '../support/index.ts';
import { type App, APPS, writeApp } from './apps.ts';
import { getPostgresBinDirectory, POSTGRES_VERSIONS } from './postgres-versions.ts';
import { COMMAND_TIMEOUT_MS, runCommand } from './run-command.ts';

jest.setTimeout(COMMAND_TIMEOUT_MS);

const projectRoot = findProjectRoot();
const workDirectory = mkdtempSync(join(tmpdir(), 'task-queue-installs-'));
const packageDirectory = join(workDirectory, 'package');
afterFile(() => rmSync(workDirectory, { recursive: true, force: true }));

/** The URL of each shared PostgreSQL server, by its name in the test titles. */
const postgresUrls = new Map<string, string>();
const installations = new Map<App, Promise<void>>();
let tarballPath: Promise<string>;

beforeAll(async () => {
  await copyCheckout();
  tarballPath = packTarball();
  // The apps install concurrently, under `nice` so that they do not starve the conformance tests that run in parallel.
  // A failed installation is reported by the tests of that app alone.
  for (const app of APPS) installations.set(app, installApp(app));
  await Promise.allSettled(installations.values());

  for (const version of POSTGRES_VERSIONS) {
    const { url, stop } = await startPostgres({ binDirectory: getPostgresBinDirectory(version) });
    afterFile(stop);
    postgresUrls.set(`PostgreSQL ${version}`, url);
  }
});

/** Commits the working tree to a new repository. The copy is packed, because packing rebuilds dist/. */
async function copyCheckout(): Promise<void> {
  const files = await runCommand(projectRoot, ['git', 'ls-files', '-z', '--cached', '--others', '--exclude-standard']);
  for (const file of files.split('\0')) {
    if (file && existsSync(join(projectRoot, file))) cpSync(join(projectRoot, file), join(packageDirectory, file));
  }
  const author = ['-c', 'user.name=check', '-c', 'user.email=check@localhost'];
  await runCommand(packageDirectory, ['git', 'init', '--quiet']);
  await runCommand(packageDirectory, ['git', 'add', '.']);
  await runCommand(packageDirectory, ['git', ...author, 'commit', '-qm', 'Copy']);
  symlinkSync(join(projectRoot, 'node_modules'), join(packageDirectory, 'node_modules'));
}

async function packTarball(): Promise<string> {
  const output = await runCommand(packageDirectory, ['nice', 'npm', 'pack', '--silent']);
  return join(packageDirectory, output.trim().split('\n').at(-1)!);
}

function getAppDirectory(app: App): string {
  return join(workDirectory, app.name.replaceAll(/\W+/g, '-'));
}

async function installApp(app: App): Promise<void> {
  const directory = getAppDirectory(app);
  writeApp(directory, app, app.source === 'git' ? `git+file://${packageDirectory}` : await tarballPath);
  await runCommand(directory, [
    'nice',
    'npm',
    'install',
    '--no-audit',
    '--no-fund',
    '--prefer-offline',
    '--allow-git=all',
  ]);
  await runCommand(directory, ['nice', 'node_modules/.bin/tsc']);
}

/** Creates an empty database on the server named `serverName`, and returns the environment variable with its URL. */
async function createDatabaseEnv(serverName: string): Promise<object> {
  if (serverName === 'MongoDB') {
    const { url, drop } = await createMongoDatabase();
    afterFile(drop);
    return { MONGODB_URL: url };
  }
  const serverUrl = postgresUrls.get(serverName)!;
  const databaseName = randomUUID();
  await queryOnce(serverUrl, `CREATE DATABASE "${databaseName}"`);
  return { DATABASE_URL: new URL(databaseName, serverUrl).href };
}

describe('the tarball', () => {
  it.concurrent('passes publint', async () => {
    const output = await runCommand(projectRoot, ['npx', 'publint', '--strict', await tarballPath]);
    expect(output).not.toMatch(/Errors|Warnings/);
  });

  it.concurrent('has correct types for every module resolution', async () => {
    const output = await runCommand(projectRoot, ['npx', 'attw', '--no-definitely-typed', await tarballPath]);
    expect(output).toContain('No problems found');
  });
});

describe.each(APPS)('$name, from $source, with the $peers peers', (app) => {
  const directory = getAppDirectory(app);
  const serverNames = app.store === 'mongo' ? ['MongoDB'] : POSTGRES_VERSIONS.map((version) => `PostgreSQL ${version}`);

  beforeAll(() => installations.get(app));

  it("does not install the other store's packages", () => {
    const otherPackages = app.store === 'mongo' ? ['typeorm', 'pg'] : ['mongodb'];
    expect(otherPackages.filter((name) => existsSync(join(directory, 'node_modules', name)))).toEqual([]);
  });

  it.each(serverNames)('runs the main job and the CLI on %s', async (serverName) => {
    const env = await createDatabaseEnv(serverName);
    expect(await runCommand(directory, ['node', 'dist/main.js'], env)).toBe('done\n');
    const listCommand = ['node_modules/.bin/nestjs-task-queue', 'list', '--status', 'error'];
    expect(await runCommand(directory, listCommand, env)).toContain('rejected');
  });

  it(`runs the main job in its own jest ${app.jest}`, async () => {
    // Nest 12 is ESM, which jest loads only with this flag. A Nest 11 app has no flag and needs the CommonJS build.
    const flags = app.nest === 12 ? ['--experimental-vm-modules'] : [];
    const env = await createDatabaseEnv(serverNames[0]!);
    const report = await runCommand(directory, ['node', ...flags, 'node_modules/jest/bin/jest.js', '--json'], env);
    expect(JSON.parse(report)).toMatchObject({ numPassedTests: 1 });
  });

  it('loads all entry points except admin without the optional packages', async () => {
    for (const name of ['class-validator', 'class-transformer', '@nestjs/terminus']) {
      rmSync(join(directory, 'node_modules', name), { recursive: true });
    }
    const imports = ['', '/testing', '/health', '/migrations'].map((path) => `import 'nestjs-task-queue${path}';`);
    expect(await runCommand(directory, ['node', '--input-type=module', '-e', imports.join('')])).toBe('');
  });
});
