import type { ClientSession, MongoClient } from 'mongodb';
import { TaskQueueError } from '../../../core/errors.js';

/** Sends the intercepted command and returns its reply. */
export type Send = () => Promise<unknown>;

/** May change `options` before it calls `send`. `body` is set for a command that was passed to `db.command()`. */
type Interceptor = (send: Send, command: { options: CommandOptions; body: object | undefined }) => Promise<unknown>;

interface CommandOptions {
  session?: ClientSession;
  socketTimeoutMS?: number;
}

/** Up to driver 6.18, the options are the third argument. In later versions, the first is an operation that has them. */
type Arguments = [{ session?: ClientSession; options?: CommandOptions; command?: object }, object, CommandOptions?];

interface Server {
  command(...args: Arguments): Promise<unknown>;
}

const interceptors = new WeakMap<ClientSession, Interceptor>();
const wrappedServers = new WeakSet<Server>();

/**
 * Passes every command of `session` to `interceptor`, by wrapping the driver's internal `Server.command`. The driver
 * has no public way to delay commands, which `maxConnections` needs, or to observe their errors, which distinguishes a
 * lost transaction from one that the handler's own error aborted. Commands of other sessions pass through unchanged.
 */
export function interceptCommands(client: MongoClient, session: ClientSession, interceptor: Interceptor): void {
  interceptors.set(session, interceptor);
  const { topology } = client as unknown as { topology?: { s: { servers: Map<string, Server> } } };
  for (const server of topology?.s.servers.values() ?? []) if (!wrappedServers.has(server)) wrapServer(server);
}

function wrapServer(server: Server): void {
  wrappedServers.add(server);
  const sendCommand = server.command.bind(server);
  server.command = (...args) => {
    const [operation, body, options] = args;
    const session = options?.session ?? operation.session;
    const interceptor = session && interceptors.get(session);
    if (!interceptor) return sendCommand(...args);
    const command = options ? { options, body } : { options: operation.options ?? {}, body: operation.command };
    return interceptor(() => sendCommand(...args), command).catch(rethrowWithHiddenName);
  };
}

/** A bulk write copies an error's enumerable fields to its own error, and throws a TypeError if `name` is one. */
function rethrowWithHiddenName(error: unknown): never {
  if (error instanceof TaskQueueError) Object.defineProperty(error, 'name', { enumerable: false });
  throw error;
}

/** A failed write is a successful command whose reply has `writeErrors`. Newer drivers parse replies lazily. */
export function getWriteError(reply: unknown): Error | undefined {
  type Reply = { writeErrors?: Array<{ code: number; errmsg: string }> };
  const lazyReply = Object(reply) as Reply & { has?(field: string): boolean; toObject?(): Reply };
  const writeError = (lazyReply.has?.('writeErrors') ? lazyReply.toObject!() : lazyReply).writeErrors?.[0];
  return writeError && Object.assign(new Error(writeError.errmsg), { code: writeError.code });
}
