import type { IncomingMessage } from 'node:http';
import { Injectable, type CanActivate, type ExecutionContext } from '@nestjs/common';

/**
 * Checks the Host header, which blocks DNS rebinding. That suffices only because the example listens on loopback.
 * In your app, use the guard that authorizes your operators.
 */
@Injectable()
export class LocalOnlyGuard implements CanActivate {
  canActivate(context: ExecutionContext): boolean {
    const { host = '' } = context.switchToHttp().getRequest<IncomingMessage>().headers;
    return /^(127\.0\.0\.1|localhost)(:\d+)?$/i.test(host);
  }
}
