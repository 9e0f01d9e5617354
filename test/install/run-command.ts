import { execFile } from 'node:child_process';
import { promisify } from 'node:util';

export const COMMAND_TIMEOUT_MS = 20 * 60_000;

/** Runs a command in `cwd` and returns its stdout. If the command fails, the error message includes its output. */
export async function runCommand(cwd: string, [command, ...args]: string[], env: object = {}): Promise<string> {
  // npm exports its settings to scripts, including this checkout as the prefix, which a nested npm must not inherit.
  const inheritedEnv = Object.entries(process.env).filter(
    ([name]) => !/^(npm_|JEST_|DATABASE_URL|MONGODB_URL)/.test(name),
  );
  const { stdout } = await promisify(execFile)(command!, args, {
    cwd,
    env: { ...Object.fromEntries(inheritedEnv), ...env },
    timeout: COMMAND_TIMEOUT_MS,
    maxBuffer: 2 ** 26,
  }).catch((error) => {
    throw new Error(`${error.message}\n${error.stdout}`);
  });
  return stdout;
}
