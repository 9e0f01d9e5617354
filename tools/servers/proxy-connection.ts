import type { Socket } from 'node:net';

/** When to disconnect: before the server receives the matching client message, just after that, or on its reply. */
export type DisconnectPhase = 'before' | 'after' | 'reply';

export interface DisconnectRule {
  phase: DisconnectPhase;
  onDisconnected: () => void;
}

/** One client's connection through the proxy. */
export class ProxyConnection {
  private readonly client: Socket;
  private readonly server: Socket;
  private readonly getDelayMs: () => number;
  /** Pending deliveries, in order. A close is queued too, so that a paused connection hides it as a partition does. */
  private queue: { dueAt: number; deliver: () => void }[] = [];
  private timer: NodeJS.Timeout | undefined;
  private isPaused = false;
  private ruleAwaitingReply: DisconnectRule | undefined;

  constructor(
    client: Socket,
    server: Socket,
    getDelayMs: () => number,
    takeRule: (chunk: Buffer) => DisconnectRule | undefined,
  ) {
    this.client = client;
    this.server = server;
    this.getDelayMs = getDelayMs;
    client.on('data', (chunk: Buffer) => this.enqueueDelivery(() => this.forwardToServer(chunk, takeRule(chunk))));
    server.on('data', (chunk: Buffer) => this.enqueueDelivery(() => this.forwardToClient(chunk)));
    this.relayClose(client, server);
    this.relayClose(server, client);
  }

  pauseTraffic(): void {
    this.isPaused = true;
  }

  resumeTraffic(): void {
    this.isPaused = false;
    this.flushQueue();
  }

  disconnect(): void {
    clearTimeout(this.timer);
    this.queue = [];
    this.client.destroy();
    this.server.destroy();
  }

  private forwardToServer(chunk: Buffer, rule: DisconnectRule | undefined): void {
    if (rule?.phase !== 'before') this.server.write(chunk);
    if (rule?.phase === 'reply') this.ruleAwaitingReply = rule;
    else if (rule) this.applyRule(rule);
  }

  private forwardToClient(chunk: Buffer): void {
    if (this.ruleAwaitingReply) this.applyRule(this.ruleAwaitingReply);
    else if (this.client.writable) this.client.write(chunk);
  }

  /** Closes the server socket with FIN, because a reset could discard a message that the server has not read yet. */
  private applyRule(rule: DisconnectRule): void {
    this.queue = [];
    this.client.destroy();
    this.server.end();
    rule.onDisconnected();
  }

  private relayClose(from: Socket, to: Socket): void {
    from.on('end', () => this.enqueueDelivery(() => to.end()));
    from.on('error', () => this.enqueueDelivery(() => to.destroySoon()));
  }

  private enqueueDelivery(deliver: () => void): void {
    this.queue.push({ dueAt: performance.now() + this.getDelayMs(), deliver });
    if (this.queue.length === 1) this.flushQueue();
  }

  private flushQueue(): void {
    clearTimeout(this.timer);
    while (!this.isPaused && this.queue[0]) {
      const remainingMs = this.queue[0].dueAt - performance.now();
      if (remainingMs > 0) {
        this.timer = setTimeout(() => this.flushQueue(), remainingMs);
        return;
      }
      this.queue.shift()!.deliver();
    }
  }
}
