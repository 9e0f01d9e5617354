import { inspect } from 'node:util';
import { LIMITS } from './limits.js';

export interface ErrorText {
  error: string;
  stack?: string;
}

const UNREADABLE_MESSAGE = 'The handler threw a value that cannot be read';

/** Replaces a value whose property reads throw, such as a strict proxy, which would leave the attempt unsettled. */
export function normalizeThrown(thrown: unknown): unknown {
  try {
    Reflect.get(Object(thrown) as object, 'code');
    return thrown;
  } catch {
    return new Error(UNREADABLE_MESSAGE);
  }
}

/** Converts any thrown value to text that every store accepts. Never throws. */
export function describeError(thrown: unknown): ErrorText {
  try {
    const { stack } = Object(thrown) as { stack?: unknown };
    const error = sanitizeText(getMessage(thrown), LIMITS.errorLength);
    if (typeof stack !== 'string') return { error };
    return { error, stack: sanitizeText(formatStack(stack, thrown), LIMITS.stackLength) };
  } catch {
    return { error: UNREADABLE_MESSAGE };
  }
}

function getMessage(thrown: unknown): string {
  if (typeof thrown === 'string' && thrown !== '') return thrown;
  const { message, errors, name } = Object(thrown) as Record<string, unknown>;
  if (typeof message !== 'string') return inspect(thrown, { depth: 2, breakLength: Infinity });
  // Node reports ECONNREFUSED from a host with several addresses as an AggregateError with an empty message.
  if (message === '' && Array.isArray(errors) && errors.length > 0) return getMessage(errors[0]);
  return message || String(name);
}

/** Truncates a long message, so that the stack frames fit within `stackLength`, and appends the direct cause. */
function formatStack(stack: string, thrown: unknown): string {
  const { message, cause } = thrown as { message?: unknown; cause?: { stack?: unknown } | null };
  const isTooLong = typeof message === 'string' && message.length > LIMITS.errorLength;
  const ownStack = isTooLong ? stack.replace(message, () => sanitizeText(message, LIMITS.errorLength)) : stack;
  return typeof cause?.stack === 'string' ? `${ownStack}\nCaused by: ${cause.stack}` : ownStack;
}

function sanitizeText(text: string, maxLength: number): string {
  const truncated = text.length > maxLength ? `${text.slice(0, maxLength - 1)}…` : text;
  return truncated.toWellFormed().replaceAll('\0', '\uFFFD');
}
