import { once } from 'node:events';
import { connect, createServer, type AddressInfo, type Socket } from 'node:net';

/** PostgreSQL's ReadyForQuery message, outside a transaction. */
const IDLE_MESSAGE = Buffer.from('Z\0\0\0\x05I');

/**
 * PGlite has one backend, and its socket server interleaves the messages of concurrent statements, so a statement can
 * run with another statement's parameters. This relay gives a connection exclusive use of the backend until that
 * connection is idle again. Returns the URL of the relay.
 */
export async function startSerializingRelay(pgliteUrl: string): Promise<string> {
  const url = new URL(pgliteUrl);
  const target = { host: url.hostname, port: Number(url.port), noDelay: true };
  // The first socket holds the lock on the backend. The other sockets stay corked until they reach index 0.
  const lockQueue: Socket[] = [];

  function releaseLock(backend: Socket): void {
    const index = lockQueue.indexOf(backend);
    if (index >= 0) lockQueue.splice(index, 1);
    if (index === 0) lockQueue[0]?.uncork();
  }

  const relay = createServer({ noDelay: true }, (client) => {
    const backend = connect(target);
    let tail = Buffer.alloc(0);
    client.on('data', (chunk) => {
      if (!lockQueue.includes(backend) && lockQueue.push(backend) > 1) backend.cork();
      backend.write(chunk);
    });
    backend.on('data', (chunk: Buffer) => {
      client.write(chunk);
      tail = Buffer.concat([tail, chunk]).subarray(-IDLE_MESSAGE.length);
      if (tail.equals(IDLE_MESSAGE)) releaseLock(backend);
    });
    for (const socket of [client, backend]) {
      socket
        .on('error', () => {})
        .on('close', () => {
          client.destroy();
          backend.destroy();
          releaseLock(backend);
        });
    }
  });
  await once(relay.listen(0, url.hostname).unref(), 'listening');
  url.port = String((relay.address() as AddressInfo).port);
  return url.href;
}
