import { once } from 'node:events';
import { connect, createServer, type AddressInfo } from 'node:net';
import { ProxyConnection, type DisconnectRule, type DisconnectPhase } from './proxy-connection.ts';
import { HOST } from './sandbox.ts';

export interface TcpProxy {
  /** `targetUrl` with the proxy's address. For MongoDB it sets `directConnection`, because discovery would bypass the proxy. */
  url: string;
  port: number;
  stop: () => Promise<void>;
  /** Delays each direction by `delayMs`, so a round trip takes `2 * delayMs` longer. */
  setDelay: (delayMs: number) => void;
  /** Closes every open connection. New connections are unaffected. */
  disconnectAll: () => void;
  /** While `isRejecting` is true, new connections are closed immediately. With `disconnectAll` this simulates an outage. */
  rejectConnections: (isRejecting: boolean) => void;
  /** Buffers the data and the close events of all open connections. New connections are unaffected. */
  pauseTraffic: () => void;
  /** Delivers the data that `pauseTraffic` buffered, and resumes forwarding. */
  resumeTraffic: () => void;
  /**
   * Closes the next connection whose client sends a match for `pattern`, and then resolves. The client receives no
   * reply. `pattern` is matched against each chunk read from the socket; a short message arrives as one chunk.
   */
  disconnectOn: (pattern: RegExp | string, phase: DisconnectPhase) => Promise<void>;
}

/** A loopback TCP proxy that injects latency and network faults in front of `targetUrl`. */
export async function startProxy(targetUrl: string, { delayMs = 0 }: { delayMs?: number } = {}): Promise<TcpProxy> {
  const target = new URL(targetUrl);
  const connections = new Set<ProxyConnection>();
  const rules: (DisconnectRule & { pattern: RegExp | string })[] = [];
  let isRejecting = false;

  function takeRule(chunk: Buffer): DisconnectRule | undefined {
    const index = rules.findIndex(({ pattern }) =>
      typeof pattern === 'string' ? chunk.includes(pattern) : chunk.toString().search(pattern) >= 0,
    );
    return index < 0 ? undefined : rules.splice(index, 1)[0];
  }

  const socketOptions = { noDelay: true, allowHalfOpen: true };
  const listener = createServer(socketOptions, (client) => {
    if (isRejecting) {
      client.destroy();
      return;
    }
    const server = connect({ host: target.hostname, port: Number(target.port), ...socketOptions });
    const connection = new ProxyConnection(client, server, () => delayMs, takeRule);
    connections.add(connection);
    for (const socket of [client, server])
      socket.on('close', () => client.closed && server.closed && connections.delete(connection));
  });
  await once(listener.listen(0, HOST), 'listening');
  const { port } = listener.address() as AddressInfo;
  const disconnectAll = (): void => connections.forEach((connection) => connection.disconnect());

  return {
    url: buildProxyUrl(targetUrl, port),
    port,
    disconnectAll,
    setDelay: (value) => void (delayMs = value),
    rejectConnections: (value) => void (isRejecting = value),
    pauseTraffic: () => connections.forEach((connection) => connection.pauseTraffic()),
    resumeTraffic: () => connections.forEach((connection) => connection.resumeTraffic()),
    disconnectOn: (pattern, phase) => new Promise((onDisconnected) => rules.push({ pattern, phase, onDisconnected })),
    async stop() {
      disconnectAll();
      await new Promise((resolve) => listener.close(resolve));
    },
  };
}

function buildProxyUrl(targetUrl: string, port: number): string {
  const url = new URL(targetUrl);
  url.host = `${HOST}:${port}`;
  if (url.protocol === 'mongodb:') {
    url.searchParams.delete('replicaSet');
    url.searchParams.set('directConnection', 'true');
  }
  return url.href;
}
