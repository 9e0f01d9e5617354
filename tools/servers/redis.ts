import { requireProgram } from './programs.ts';
import { HOST, Sandbox } from './sandbox.ts';

export interface RedisServer {
  url: string;
  port: number;
  stop: () => Promise<void>;
}

/** Starts a private Redis on loopback for the queues that the benchmark compares. `args` are passed to `redis-server`. */
export async function startRedis({ args = [] }: { args?: string[] } = {}): Promise<RedisServer> {
  const command = requireProgram('redis');
  return Sandbox.start({ name: 'redis' }, async (sandbox) => {
    const { port } = await sandbox.listen((candidatePort) => ({
      command,
      args: ['--bind', HOST, '--port', String(candidatePort), ...args],
      readyPattern: /Ready to accept connections/,
    }));
    return { url: `redis://${HOST}:${port}`, port };
  });
}
