import { useEffect, useRef, useState } from 'preact/hooks';
import { Button } from '../components/button.js';
import { Icon } from '../components/icon.js';
import { apiGet } from '../data/api.js';
import { authorization, authError, setAuthorization } from '../data/http.js';

/** Accepts a bare token, a token with its scheme, or a complete Authorization header. */
function buildTokenHeader(pasted: string): string {
  const value = pasted.trim().replace(/^authorization:\s*/i, '');
  return /\s/.test(value) ? value.replace(/^bearer\s+/i, 'Bearer ') : `Bearer ${value}`;
}

function buildBasicHeader(user: string, password: string): string {
  return `Basic ${btoa(String.fromCharCode(...new TextEncoder().encode(`${user.trim()}:${password}`)))}`;
}

export function SignIn() {
  const [isBasicAuth, setBasicAuth] = useState(false);
  const [errorMessage, setErrorMessage] = useState(
    authorization.value && 'The app no longer accepts your credentials.',
  );
  const form = useRef<HTMLFormElement>(null);
  useEffect(() => form.current?.querySelector('input')?.focus(), [isBasicAuth]);

  async function handleSubmit(event: Event): Promise<void> {
    event.preventDefault();
    const getField = (name: string) => new FormData(form.current!).get(name) as string;
    const header = isBasicAuth
      ? buildBasicHeader(getField('user'), getField('password'))
      : buildTokenHeader(getField('token'));
    if (/[^ -~]/.test(header)) return setErrorMessage('A token has only ASCII characters. Copy it again.');
    setAuthorization(header);
    try {
      await apiGet('/info');
      authError.set(null);
    } catch (error) {
      setAuthorization(null);
      setErrorMessage(`That did not work: ${(error as Error).message}`);
    }
  }

  return (
    <main class="sign-in">
      <form ref={form} class="card" onSubmit={(event) => void handleSubmit(event)}>
        <Icon name="lock" />
        <h1>Sign in to the task queue</h1>
        <p class="muted">The app's guards ask for credentials. They are kept in this tab only.</p>
        {isBasicAuth ? (
          <>
            <label>
              User name <input name="user" autocomplete="username" required />
            </label>
            <label>
              Password <input name="password" type="password" autocomplete="current-password" />
            </label>
          </>
        ) : (
          <label>
            Bearer token <input name="token" type="password" autocomplete="off" required />
          </label>
        )}
        {errorMessage && (
          <p class="red toned" role="alert">
            {errorMessage}
          </p>
        )}
        <Button kind="primary">Sign in</Button>
        <Button kind="quiet" onClick={() => setBasicAuth(!isBasicAuth)}>
          {isBasicAuth ? 'Use a token' : 'Use a name and password'}
        </Button>
        <p class="muted foot">If the app uses a session cookie, sign in to the app, then reload this page.</p>
      </form>
    </main>
  );
}
