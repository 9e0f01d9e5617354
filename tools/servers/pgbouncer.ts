import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { requireProgram } from './programs.ts';
import { HOST, Sandbox } from './sandbox.ts';

export interface PgBouncerServer {
  /** `targetUrl` with PgBouncer's address. */
  url: string;
  port: number;
  stop: () => Promise<void>;
}

/** Starts PgBouncer in transaction mode in front of `targetUrl`. `settings` are added to its `[pgbouncer]` section. */
export async function startPgBouncer(
  targetUrl: string,
  { settings = {} }: { settings?: Record<string, string> } = {},
): Promise<PgBouncerServer> {
  const command = requireProgram('pgbouncer');
  const url = new URL(targetUrl);
  return Sandbox.start({ name: 'pgbouncer', requiresNonRoot: true }, async (sandbox) => {
    const { port } = await sandbox.listen((candidatePort) => {
      const allSettings = {
        listen_addr: HOST,
        listen_port: candidatePort,
        unix_socket_dir: '',
        auth_type: 'any',
        pool_mode: 'transaction',
        ...settings,
      };
      const lines = [
        '[databases]',
        `* = host=${url.hostname} port=${url.port} user=${url.username}`,
        '[pgbouncer]',
        ...Object.entries(allSettings).map(([name, value]) => `${name} = ${value}`),
      ];
      const configPath = join(sandbox.directory, 'pgbouncer.ini');
      writeFileSync(configPath, `${lines.join('\n')}\n`);
      sandbox.chown(configPath);
      return { command, args: [configPath], readyPattern: /process up/ };
    });
    url.host = `${HOST}:${port}`;
    return { url: url.href, port };
  });
}
