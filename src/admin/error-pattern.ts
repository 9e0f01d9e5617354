import { createHash } from 'node:crypto';

const MAX_PATTERN_LENGTH = 200;

/** Matches a labelled status code, or else one token, such as a word, an id, a host name or an email address. */
const TOKEN = /((?:status|code|http|smtp)[ :=]{1,2}[1-5]\d\d\b)|\w+(?:[.+@-]+\w+)*/gi;

/** Masks the tokens that vary between tasks. Status codes are kept, because a 404 and a 503 have different causes. */
export function getErrorPattern(message: string | null): string {
  return (message ?? '')
    .slice(0, MAX_PATTERN_LENGTH * 3)
    .replace(TOKEN, (token, statusCode?: string) => (!statusCode && /[\d@]/.test(token) ? '…' : token))
    .slice(0, MAX_PATTERN_LENGTH)
    .toWellFormed();
}

export function getFingerprint(pattern: string): string {
  return createHash('sha256').update(pattern).digest('hex').slice(0, 16);
}
