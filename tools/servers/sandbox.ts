import { execFileSync, spawn, type ChildProcess } from 'node:child_process';
import { randomInt } from 'node:crypto';
import { once } from 'node:events';
import { chownSync, closeSync, mkdtempSync, openSync, readFileSync } from 'node:fs';
import type { Socket } from 'node:net';
import { tmpdir } from 'node:os';
import { basename, join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';

export const HOST = '127.0.0.1';
export const isRoot = process.getuid?.() === 0;

const START_TIMEOUT_MS = 90_000;

/**
 * Runs in a process that outlives its parent. When its stdin closes, it kills the processes listed on the last input
 * line and removes the directory. Unlike a signal handler, this also works after SIGKILL, and it keeps the database
 * available while an app drains after Ctrl-C.
 */
const CLEANUP_SCRIPT = `
const fs = require('node:fs');
const runningProcesses = JSON.parse(fs.readFileSync(0, 'utf8').trim().split('\\n').at(-1) || '[]');
const sendSignal = (pid, name) => { try { return process.kill(pid, name); } catch { return false; } };
for (const [pid, name] of runningProcesses) sendSignal(pid, name);
const deadline = Date.now() + 5000;
(function removeWhenExited() {
  if (Date.now() < deadline && runningProcesses.some(([pid]) => sendSignal(pid, 0))) return setTimeout(removeWhenExited, 20);
  fs.rmSync(process.argv[1], { recursive: true, force: true, maxRetries: 5 });
})();`;

export interface LaunchOptions {
  command: string;
  args: string[];
  /** Matches the line that the server logs once it accepts connections. */
  readyPattern: RegExp;
  /** The signal that stops the server fastest without leaking processes or shared memory. Default SIGKILL. */
  killSignal?: NodeJS.Signals;
}

export interface ServerProcess {
  /** Resolves when the process has exited. */
  kill(signal?: NodeJS.Signals): Promise<void>;
}

/** A temporary directory and the server processes that use it. They neither outlive this process nor keep it alive. */
export class Sandbox {
  readonly directory: string;
  /** The user that the processes run as, or undefined for the current user. */
  readonly user: { uid: number; gid: number } | undefined;
  private readonly cleanupProcess: ChildProcess;
  private readonly runningProcesses = new Map<ChildProcess, NodeJS.Signals>();
  private launchCount = 0;

  private constructor(name: string, requiresNonRoot: boolean) {
    this.directory = mkdtempSync(join(process.env.SERVER_DATA_DIRECTORY ?? tmpdir(), `task-queue-${name}-`));
    this.user = requiresNonRoot && isRoot ? { uid: getNobodyId('-u'), gid: getNobodyId('-g') } : undefined;
    this.chown(this.directory);
    this.cleanupProcess = spawn(process.execPath, ['--input-type=commonjs', '-e', CLEANUP_SCRIPT, this.directory], {
      detached: true,
      stdio: ['pipe', 'ignore', 'ignore'],
    });
    this.cleanupProcess.unref();
    (this.cleanupProcess.stdin as Socket).unref();
  }

  /** Calls `setUp` with a new sandbox. The sandbox is removed if `setUp` throws, or else by the returned `stop`. */
  static async start<T extends object>(
    { name, requiresNonRoot = false }: { name: string; requiresNonRoot?: boolean },
    setUp: (sandbox: Sandbox) => Promise<T>,
  ): Promise<T & { stop: () => Promise<void> }> {
    const sandbox = new Sandbox(name, requiresNonRoot);
    try {
      return { ...(await setUp(sandbox)), stop: () => sandbox.stop() };
    } catch (error) {
      await sandbox.stop();
      throw error;
    }
  }

  /** Makes `user` the owner of `path`. */
  chown(path: string): void {
    if (this.user) chownSync(path, this.user.uid, this.user.gid);
  }

  /** Launches a server on a free port below the ephemeral range, so that no client binds the port during a restart. */
  async listen(createLaunchOptions: (port: number) => LaunchOptions): Promise<ServerProcess & { port: number }> {
    for (let attempt = 1; ; attempt++) {
      const port = randomInt(12_000, 27_000);
      try {
        return { ...(await this.launch(createLaunchOptions(port))), port };
      } catch (error) {
        if (attempt === 10 || !/address already in use/i.test(String(error))) throw error;
      }
    }
  }

  async launch({ command, args, readyPattern, killSignal = 'SIGKILL' }: LaunchOptions): Promise<ServerProcess> {
    const logPath = join(this.directory, `${++this.launchCount}.log`);
    const log = openSync(logPath, 'a');
    const child = spawn(command, args, {
      ...this.user,
      cwd: this.directory,
      env: { ...process.env, LC_ALL: 'C' },
      detached: true,
      stdio: ['ignore', log, log],
    });
    closeSync(log);
    await once(child, 'spawn');
    child.unref();
    this.runningProcesses.set(child, killSignal);
    this.sendProcessList();
    child.once('exit', () => {
      this.runningProcesses.delete(child);
      this.sendProcessList();
    });

    const deadline = Date.now() + START_TIMEOUT_MS;
    for (;;) {
      const output = readFileSync(logPath, 'utf8');
      if (readyPattern.test(output))
        return { kill: (signal = killSignal) => stopProcess(child, () => child.kill(signal)) };
      if (hasExited(child) || Date.now() > deadline) {
        throw new Error(`${basename(command)} did not start. Its log:\n${output}`);
      }
      await sleep(20);
    }
  }

  private async stop(): Promise<void> {
    await Promise.all(
      [...this.runningProcesses].map(([child, signal]) => stopProcess(child, () => child.kill(signal))),
    );
    await stopProcess(this.cleanupProcess, () => this.cleanupProcess.stdin!.end());
  }

  private sendProcessList(): void {
    this.cleanupProcess.stdin!.write(
      `${JSON.stringify([...this.runningProcesses].map(([child, signal]) => [child.pid, signal]))}\n`,
    );
  }
}

async function stopProcess(child: ChildProcess, requestExit: () => void): Promise<void> {
  if (hasExited(child)) return;
  child.ref();
  requestExit();
  await once(child, 'exit');
}

function hasExited(child: ChildProcess): boolean {
  return child.exitCode !== null || child.signalCode !== null;
}

function getNobodyId(flag: '-u' | '-g'): number {
  return Number(execFileSync('id', [flag, 'nobody'], { encoding: 'utf8' }));
}
