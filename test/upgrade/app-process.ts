import { fork } from 'node:child_process';
import { once } from 'node:events';
import type { TaskExecutionService, TaskQueueOptions, TaskRequestService } from 'nestjs-task-queue';
import type { TaskAdminService } from 'nestjs-task-queue/admin';
import { afterFile } from '../support/index.ts';
import { bundleRelease, type Release } from './releases.ts';

export type AppProcess = Awaited<ReturnType<typeof forkApp>>;

/** Runs app.ts, built with `release`, and resolves once it has booted. It rejects with the error of a failed boot. */
export async function startApp(release: Release, url: string, options: TaskQueueOptions = {}): Promise<AppProcess> {
  const app = await forkApp(release, url, options);
  await app.boot();
  return app;
}

/** Loads app.ts without booting it. Arguments and results of its services are sent as JSON, so dates arrive as strings. */
export async function forkApp(release: Release, url: string, options: TaskQueueOptions = {}) {
  const bundlePath = await bundleRelease(release, 'test/upgrade/app.ts');
  const child = fork(bundlePath, [release, url, JSON.stringify(options)], { execArgv: [] });
  const exited = once(child, 'exit');
  const kill = async () => void (child.kill('SIGKILL'), await exited);
  afterFile(kill);

  // The process answers call 0 when it has loaded.
  const calls = [Promise.withResolvers<any>()];
  child.on('message', ({ callId, result, error }: any) => {
    if (error) calls[callId]!.reject(Object.assign(new Error(error.message), error));
    else calls[callId]!.resolve(result);
  });
  child.on('exit', (code, signal) => {
    for (const { reject } of calls)
      reject(new Error(`The process of release ${release} exited with ${signal ?? code}.`));
  });
  await calls[0]!.promise;

  function callMethod(service: string, method: string, args: unknown[] = []) {
    const call = Promise.withResolvers<any>();
    child.send({ callId: calls.push(call) - 1, service, method, args }, (error) => error && call.reject(error));
    return call.promise;
  }
  const createProxy = <Service extends object>(service: string) =>
    new Proxy({} as Service, {
      get:
        (_, method: string) =>
        (...args: unknown[]) =>
          callMethod(service, method, args),
    });
  const getState = (): Promise<{ suspendedIds: string[]; outageMessages: string[] }> =>
    callMethod('control', 'getState');

  return {
    tasks: createProxy<TaskRequestService>('tasks'),
    admin: createProxy<TaskAdminService>('admin'),
    execution: createProxy<TaskExecutionService>('execution'),
    exited,
    kill,
    getState,
    boot: () => getState().catch((error) => kill().then(() => Promise.reject(error))),
    resumeHandlers: () => callMethod('control', 'resumeHandlers'),
    /** Shuts the app down gracefully. */
    stop: () => callMethod('control', 'close').then(kill),
  };
}
