import type { AbstractHttpAdapter } from '@nestjs/core';
import { ASSETS, PAGE } from './assets.generated.js';

const SECURITY_HEADERS = {
  'Content-Security-Policy': [
    "default-src 'none'",
    "script-src 'self'",
    "style-src 'self'",
    "img-src 'self'",
    "connect-src 'self'",
    "base-uri 'none'",
    "form-action 'none'",
    "frame-ancestors 'none'",
    "require-trusted-types-for 'script'",
  ].join('; '),
  'Referrer-Policy': 'same-origin',
  'X-Content-Type-Options': 'nosniff',
};

/**
 * Sends the HTML page, or the asset that `?asset=` names. A query-only URL resolves against the page's own path, so the
 * page works under any prefix, trailing slash or proxy rewrite.
 */
export function sendShell(http: AbstractHttpAdapter, request: unknown, response: unknown): void {
  const url: string = http.getRequestUrl(request);
  const { status, type, cache, body } = getResource(new URLSearchParams(url.split('?')[1]).get('asset'));
  const headers = { ...SECURITY_HEADERS, 'Content-Type': type, 'Cache-Control': cache };
  for (const [name, value] of Object.entries(headers)) http.setHeader(response, name, value);
  http.reply(response, body, status);
}

function getResource(name: string | null): { status: number; type: string; cache: string; body: string } {
  if (name === null) return { status: 200, type: 'text/html; charset=utf-8', cache: 'no-store', body: PAGE };
  const asset = ASSETS.get(name);
  // An asset's name contains its content hash. It is `private` because a shared cache may ignore the query string.
  if (asset) return { status: 200, cache: 'private, max-age=31536000, immutable', ...asset };
  return { status: 404, type: 'text/plain', cache: 'no-store', body: 'No such asset. Reload the dashboard.' };
}
