import { once } from 'node:events';
import { Server } from 'node:http';
import type { AddressInfo } from 'node:net';
import dynalite from 'dynalite';
import { LOCAL_REGION } from '../environment.ts';

export interface LocalServer {
  readonly url: string;
  stop(): Promise<void>;
}

const HOST = '127.0.0.1';

/** Serves on loopback only. Port 0 is any free one. */
export async function listen(server: Server, port = 0): Promise<LocalServer> {
  await once(server.listen(port, HOST), 'listening');
  return {
    url: `http://${HOST}:${(server.address() as AddressInfo).port}`,
    stop: () =>
      new Promise((resolve) => {
        server.close(() => resolve());
        server.closeAllConnections();
      }),
  };
}

export function startDynamoDb(port = 0): Promise<LocalServer> {
  const server = dynalite({ createTableMs: 0, deleteTableMs: 0 });
  // dynalite's own `close` also closes the database, and a write under way then throws where nobody can catch it.
  server.close = Server.prototype.close;
  return listen(server, port);
}

export async function startSqs(port = 0): Promise<LocalServer> {
  // `idlefence invoke` needs no queue, and so does not wait for this to load.
  const { buildApp } = await import('fauxqs');
  const app = buildApp({ logger: false, defaultRegion: LOCAL_REGION });
  const url = await app.listen({ host: HOST, port });
  return { url, stop: () => app.close() };
}
