import { mkdirSync } from 'node:fs';
import { join, resolve } from 'node:path';
import { startSerializingRelay } from './pglite-relay.ts';
import { findProjectRoot } from './programs.ts';
import { HOST, Sandbox } from './sandbox.ts';

export interface PgliteServer {
  url: string;
  port: number;
  stop: () => Promise<void>;
}

/**
 * Starts PGlite behind a socket in a child process, which needs no installed server. All connections share one backend:
 * an open transaction blocks the other connections, and neither NOTIFY nor advisory locks work between them.
 * The data is in memory unless `directory` is given.
 */
export async function startPglite({ directory }: { directory?: string } = {}): Promise<PgliteServer> {
  const script = join(findProjectRoot(), 'node_modules/@electric-sql/pglite-socket/dist/scripts/server.js');
  if (directory) mkdirSync(directory, { recursive: true });
  const dataDirectory = directory ? resolve(directory) : 'memory://';
  return Sandbox.start({ name: 'pglite' }, async (sandbox) => {
    const { port } = await sandbox.listen((candidatePort) => ({
      command: process.execPath,
      args: [script, `--db=${dataDirectory}`, `--host=${HOST}`, `--port=${candidatePort}`, '--max-connections=100'],
      readyPattern: /listening on/,
    }));
    const url = await startSerializingRelay(`postgres://postgres@${HOST}:${port}/postgres`);
    return { url, port: Number(new URL(url).port) };
  });
}
