import { Store } from './store.js';

// Derived from the page URL, because a proxy can rewrite the path without the server knowing.
const BASE_URL = location.origin + location.pathname.replace(/\/ui\/?$/i, '');
const CREDENTIALS_KEY = `task-queue:${BASE_URL}`;

export class ApiError extends Error {
  constructor(
    readonly status: number,
    message: string,
  ) {
    super(message);
  }
}

/** The Authorization header, stored for this tab only. It is null with cookies or the browser's own Basic prompt. */
export const authorization = new Store(sessionStorage.getItem(CREDENTIALS_KEY));

/** The error with which the app's guards rejected this browser's credentials, or null if they have not. */
export const authError = new Store<ApiError | null>(null);

export function setAuthorization(header: string | null): void {
  if (header === null) sessionStorage.removeItem(CREDENTIALS_KEY);
  else sessionStorage.setItem(CREDENTIALS_KEY, header);
  authorization.set(header);
}

export async function sendRequest<T>(
  method: string,
  path: string,
  init: { body?: string; signal?: AbortSignal },
): Promise<T> {
  const headers = new Headers({ Accept: 'application/json' });
  if (init.body) headers.set('Content-Type', 'application/json');
  if (authorization.value) headers.set('Authorization', authorization.value);

  const response = await fetch(BASE_URL + path, {
    ...init,
    method,
    headers,
    cache: 'no-store',
    redirect: 'manual',
  }).catch(() => {
    throw new ApiError(0, 'The server did not respond.');
  });
  const body: unknown = await response.json().catch(() => undefined);
  if (response.ok && body !== undefined) return body as T;

  // The API never redirects, so a redirect comes from a guard and leads to a sign-in page.
  const error =
    response.type === 'opaqueredirect'
      ? new ApiError(401, 'The app redirected to another page.')
      : new ApiError(
          response.status,
          getErrorMessage(body) ?? `The server responded with status ${response.status} and no JSON body.`,
        );
  // A 403 on a write does not sign the user out, because a guard can grant read-only access.
  if (error.status === 401 || (error.status === 403 && method === 'GET')) authError.set(error);
  throw error;
}

function getErrorMessage(body: unknown): string | undefined {
  if (body === undefined) return undefined;
  const message = (body as { message?: unknown } | null)?.message;
  return typeof message === 'string' ? message : JSON.stringify(message ?? body);
}
