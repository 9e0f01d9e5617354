import { type ChildProcess, fork } from 'node:child_process';
import { once } from 'node:events';
import { setTimeout as sleep } from 'node:timers/promises';

const EXIT_TIMEOUT_MS = 30_000;

/** A worker process that is restarted whenever it exits, as under a process supervisor. */
export class WorkerProcess {
  /** True if the worker has booted and is not the target of a fault in flight. */
  isAvailable = false;
  private child!: ChildProcess;
  private isStopped = false;

  constructor(
    private readonly bundlePath: string,
    private readonly args: string[],
    private readonly reportFailure: (message: string) => void,
  ) {
    this.launch();
  }

  async kill(): Promise<void> {
    await this.signalAndWait('SIGKILL');
  }

  async terminate(): Promise<void> {
    const { child } = this;
    const timer = setTimeout(() => child.kill('SIGKILL'), EXIT_TIMEOUT_MS);
    const [code, signal] = await this.signalAndWait('SIGTERM');
    clearTimeout(timer);
    if (code !== 0)
      this.reportFailure(`A worker exited with ${String(code ?? signal)} after SIGTERM. Expected exit code 0.`);
  }

  async suspend(durationMs: number): Promise<void> {
    const { child } = this;
    this.isAvailable = false;
    child.kill('SIGSTOP');
    await sleep(durationMs);
    child.kill('SIGCONT');
    if (child === this.child) this.isAvailable = true;
  }

  stop(): Promise<void> {
    this.isStopped = true;
    return this.isAvailable ? this.terminate() : this.kill();
  }

  private async signalAndWait(signal: NodeJS.Signals): Promise<unknown[]> {
    this.isAvailable = false;
    return this.child.kill(signal) ? once(this.child, 'exit') : [0];
  }

  private launch(): void {
    let stderrText = '';
    this.child = fork(this.bundlePath, this.args, { execArgv: [], stdio: ['ignore', 'ignore', 'pipe', 'ipc'] });
    this.child.stderr!.on('data', (chunk: Buffer) => (stderrText += chunk.toString()));
    this.child.once('message', () => (this.isAvailable = true));
    this.child.once('exit', (code) => {
      // A fault may make the boot fail, but a worker that has booted must survive every fault.
      if (this.isAvailable) this.reportFailure(`A worker crashed with code ${code}: ${stderrText}`);
      this.isAvailable = false;
      if (!this.isStopped) this.launch();
    });
  }
}
