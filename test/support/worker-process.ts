import { once } from 'node:events';
import { readSync } from 'node:fs';
import { flushCompileCache } from 'node:module';
import { setTimeout as sleep } from 'node:timers/promises';
import { Injectable } from '@nestjs/common';
import { type TaskContext, TaskExecutionService, TaskHandler, TaskRequestService } from 'nestjs-task-queue';
import { appendToLedger, bootStandalone } from './standalone-app.ts';

const [url, options] = process.argv.slice(2) as [string, string];

const sendMessage = (message: string) => new Promise((sent) => process.send!(message, sent));
const writeEntry = (task: TaskContext) => appendToLedger(url, task, [`${task.type} ${task.id} in the process`]);

@Injectable()
class Handlers {
  constructor(private readonly tasks: TaskRequestService) {}

  /** Continues when the test sends a message. */
  @TaskHandler('wait')
  @TaskHandler('waitOnce', { onCrash: 'error', onError: 'alert', retries: 3 })
  async wait(_: unknown, task: TaskContext) {
    await writeEntry(task);
    await Promise.all([once(process, 'message'), sendMessage('wrote')]);
    await this.tasks.enqueue('next', task.id, { ref: { table: 'task', id: task.id } });
  }

  /** Blocks the event loop until the test writes to standard input. */
  @TaskHandler('block')
  async block(_: unknown, task: TaskContext) {
    await writeEntry(task);
    await sendMessage('wrote');
    readSync(0, Buffer.alloc(1));
  }

  @TaskHandler('dieAfterCommit')
  async dieAfterCommit(_: unknown, task: TaskContext) {
    await writeEntry(task);
    task.afterCommit(() => process.kill(process.pid, 'SIGKILL'));
    return 'from the process';
  }

  @TaskHandler('poison')
  async poison(_: unknown, task: TaskContext) {
    await writeEntry(task);
    process.exit(9);
  }

  /** Runs long enough that a poison task from the same claim kills the process first. */
  @TaskHandler('sibling')
  async sibling(_: unknown, task: TaskContext) {
    await writeEntry(task);
    await sleep(300);
  }
}

process.channel!.unref();
const stopping = once(process, 'SIGTERM');
const { nest } = await bootStandalone(url, JSON.parse(options), [Handlers]);
nest.get(TaskExecutionService).on('ended', () => sendMessage('ended'));
// Node writes the compile cache at exit, and most tests kill this process before that.
flushCompileCache();
await sendMessage('ready');
await stopping;
await Promise.all([nest.close(), sendMessage('closing')]);
