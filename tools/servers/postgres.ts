import { execFile } from 'node:child_process';
import { existsSync, mkdirSync, realpathSync } from 'node:fs';
import { dirname, join, resolve } from 'node:path';
import { promisify } from 'node:util';
import { requireProgram } from './programs.ts';
import { HOST, Sandbox, type LaunchOptions, type ServerProcess } from './sandbox.ts';

export interface PostgresOptions {
  /** Overrides of PostgreSQL's default settings. Without an override, `fsync` is on. */
  settings?: Record<string, string>;
  /** A data directory that is kept after `stop` and reused by the next start. Default: a temporary one. */
  directory?: string;
  /** The directory that contains `initdb` and `postgres`. Default: the directory that `findProgram` finds. */
  binDirectory?: string;
}

export interface PostgresServer {
  url: string;
  port: number;
  stop: () => Promise<void>;
  /** Restarts on the same port. Mode `immediate` simulates a crash: it skips the checkpoint and recovers from the WAL. */
  restart: (mode: 'immediate' | 'fast') => Promise<void>;
}

const SHUTDOWN_SIGNALS = { immediate: 'SIGQUIT', fast: 'SIGINT' } as const;

/** Starts a private PostgreSQL cluster on loopback. */
export async function startPostgres(options: PostgresOptions = {}): Promise<PostgresServer> {
  const binDirectory = resolve(options.binDirectory ?? dirname(realpathSync(requireProgram('postgres'))));
  return Sandbox.start({ name: 'postgres', requiresNonRoot: true }, async (sandbox) => {
    const dataDirectory = resolve(options.directory ?? join(sandbox.directory, 'data'));
    if (!existsSync(join(dataDirectory, 'PG_VERSION'))) await createCluster(sandbox, binDirectory, dataDirectory);

    const settings = Object.entries({ listen_addresses: HOST, unix_socket_directories: '', ...options.settings });
    const createLaunchOptions = (port: number): LaunchOptions => ({
      command: join(binDirectory, 'postgres'),
      args: [
        '-D',
        dataDirectory,
        '-p',
        String(port),
        ...settings.flatMap(([name, value]) => ['-c', `${name}=${value}`]),
      ],
      readyPattern: /ready to accept connections/,
      killSignal: SHUTDOWN_SIGNALS.immediate,
    });
    const initialProcess = await sandbox.listen(createLaunchOptions);
    const { port } = initialProcess;
    let currentProcess: ServerProcess = initialProcess;
    return {
      url: `postgres://postgres@${HOST}:${port}/postgres`,
      port,
      async restart(mode: 'immediate' | 'fast') {
        await currentProcess.kill(SHUTDOWN_SIGNALS[mode]);
        currentProcess = await sandbox.launch(createLaunchOptions(port));
      },
    };
  });
}

async function createCluster(sandbox: Sandbox, binDirectory: string, dataDirectory: string): Promise<void> {
  mkdirSync(dataDirectory, { recursive: true });
  sandbox.chown(dataDirectory);
  const args = [
    '-D',
    dataDirectory,
    '--username=postgres',
    '--auth=trust',
    '--encoding=UTF8',
    '--no-locale',
    '--no-sync',
  ];
  await promisify(execFile)(join(binDirectory, 'initdb'), args, { ...sandbox.user, cwd: sandbox.directory });
}
