import { ForbiddenException, type CanActivate, type ExecutionContext } from '@nestjs/common';
import type { AdminSettings } from '../admin.options.js';
import type { AdminErrorBody } from '../admin.types.js';

type Headers = Record<string, string | undefined>;

/** Rejects every write if `readOnly` is set, and cross-origin writes from a browser (CSRF). */
export class WriteGuard implements CanActivate {
  constructor(private readonly settings: Pick<AdminSettings, 'readOnly' | 'trustedOrigins'>) {}

  canActivate(context: ExecutionContext): boolean {
    const { method, headers } = context.switchToHttp().getRequest<{ method: string; headers: Headers }>();
    if (method === 'GET' || method === 'HEAD') return true;
    if (this.settings.readOnly)
      throw createForbiddenError('READ_ONLY', 'This admin API was registered with readOnly: true.');
    if (isSameOrigin(headers) || this.settings.trustedOrigins.includes(headers.origin ?? '')) return true;
    throw createForbiddenError(
      'CROSS_SITE',
      `Cross-origin write from ${headers.origin ?? 'an unknown origin'} rejected. To allow the origin, add it to trustedOrigins.`,
    );
  }
}

/**
 * Browsers set `Sec-Fetch-Site` and `Origin`, and scripts cannot override them. `Sec-Fetch-Site` is preferred because
 * it stays correct behind a proxy that rewrites `Host`, but it is not sent over plain HTTP. A request with neither
 * header is not from a browser, so it carries no ambient credentials.
 */
function isSameOrigin(headers: Headers): boolean {
  const site = headers['sec-fetch-site'];
  if (site !== undefined) return site === 'same-origin' || site === 'none';
  if (headers.origin === undefined) return true;
  const host = URL.parse(headers.origin)?.host;
  return host !== undefined && host === headers.host?.toLowerCase();
}

function createForbiddenError(code: string, message: string): ForbiddenException {
  return new ForbiddenException({ statusCode: 403, code, message } satisfies AdminErrorBody);
}
