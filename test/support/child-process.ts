import { execFile, fork, type ChildProcess, type ForkOptions } from 'node:child_process';
import { join, resolve } from 'node:path';
import { fileURLToPath } from 'node:url';
import { promisify } from 'node:util';
import { findProjectRoot } from '../../tools/servers/programs.ts';
import { afterFile } from './after-file.ts';

/** A URL such as `new URL('./worker.ts', import.meta.url)`, or a path from the root of the checkout. */
type Entry = URL | string;

const bundles = new Map<string, Promise<string>>();

/** Bundles a TypeScript entry with the current sources, once for each test file. Returns the path of the bundle. */
export function bundleEntry(entry: Entry): Promise<string> {
  const path = typeof entry === 'string' ? resolve(findProjectRoot(), entry) : fileURLToPath(entry);
  if (!bundles.has(path)) {
    // Bundling runs in a child process, because the TypeScript compiler loads slowly inside jest.
    const bundling = promisify(execFile)(process.execPath, [join(findProjectRoot(), 'scripts/bundle.mjs'), path]);
    bundles.set(
      path,
      bundling.then(({ stdout }) => stdout.trim()),
    );
  }
  return bundles.get(path)!;
}

/**
 * Runs a TypeScript entry as a child process with an IPC channel, which is killed when the test file has finished.
 * `env` is merged into this process's environment.
 */
export async function forkEntry(
  entry: Entry,
  { args = [], env, ...options }: ForkOptions & { args?: string[] } = {},
): Promise<ChildProcess> {
  const child = fork(await bundleEntry(entry), args, {
    execArgv: ['--enable-source-maps'],
    env: { ...process.env, ...env },
    ...options,
  });
  afterFile(() => child.kill('SIGKILL'));
  return child;
}
