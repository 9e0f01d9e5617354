import { execFile } from 'node:child_process';
import { mkdtempDisposableSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { Readable } from 'node:stream';
import { fileURLToPath } from 'node:url';
import { runProgram } from '../../src/cli/program.ts';

export interface RunOptions {
  /** The command's whole environment. It inherits no variable. */
  env?: Record<string, string>;
  /** Files to create in the command's working directory, which is otherwise empty. */
  files?: Record<string, string | Buffer>;
  input?: string;
}

export interface CliResult {
  code: number | null;
  stdout: string;
  stderr: string;
  /** `stdout`, parsed. */
  readonly json: any;
}

const MAIN_PATH = fileURLToPath(new URL('../../src/cli/main.ts', import.meta.url));

/**
 * Runs the CLI in this process, which avoids loading Nest and a driver for each command.
 * It replaces the streams, the environment and the working directory of `process`, so calls must not overlap.
 */
export async function runCli(args: string[], { env = {}, files, input = '' }: RunOptions = {}): Promise<CliResult> {
  const output = { stdout: '', stderr: '' };
  using directory = createWorkingDirectory(files);
  using restore = new DisposableStack();
  restore.adopt(process.cwd(), (original) => process.chdir(original));
  process.chdir(directory.path);
  for (const [name, value] of Object.entries({
    env,
    stdin: Readable.from([Buffer.from(input)], { objectMode: false }),
    stdout: { write: (text: string) => (output.stdout += text) },
    stderr: { write: (text: string) => (output.stderr += text) },
  })) {
    restore.adopt(Object.getOwnPropertyDescriptor(process, name)!, (original) => {
      Object.defineProperty(process, name, original);
    });
    Object.defineProperty(process, name, { value, configurable: true });
  }
  const code = await runProgram([process.execPath, MAIN_PATH, ...args]);
  return createResult(code, output.stdout, output.stderr);
}

/** Runs Node with `nodeArgs`, which include a built CLI and its arguments, in a child process. */
export async function spawnCli(nodeArgs: string[], { env = {}, files, input = '' }: RunOptions): Promise<CliResult> {
  using directory = createWorkingDirectory(files);
  return await new Promise((resolve) => {
    const child = execFile(process.execPath, nodeArgs, { cwd: directory.path, env }, (_, stdout, stderr) =>
      resolve(createResult(child.exitCode, stdout, stderr)),
    );
    // A command that fails stops reading its input, which causes EPIPE.
    child.stdin!.on('error', () => {}).end(input);
  });
}

/** Returns a `runCli` that connects to the queue in `schema`. */
export function createCliRunner(database: { url: string }, schema: string) {
  return (args: string[], options?: RunOptions) =>
    runCli([...args, '--schema', schema], { env: { DATABASE_URL: database.url }, ...options });
}

function createWorkingDirectory(files: RunOptions['files'] = {}) {
  const directory = mkdtempDisposableSync(join(tmpdir(), 'task-queue-cli-'));
  for (const [name, content] of Object.entries(files)) writeFileSync(join(directory.path, name), content);
  return directory;
}

function createResult(code: number | null, stdout: string, stderr: string): CliResult {
  return Object.defineProperty({ code, stdout, stderr }, 'json', { get: () => JSON.parse(stdout) }) as CliResult;
}
