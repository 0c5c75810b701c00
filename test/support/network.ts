// What can stand between a client and its server: a route that loses connections, and a user's HTTP proxy.
import { once } from 'node:events';
import { createServer, request } from 'node:http';
import { connect, createServer as createTcpServer } from 'node:net';
import { pipeline } from 'node:stream';
import { listen } from '../../lib/local/servers/emulators.ts';

/** Passes TCP connections on to the loopback server at `target`, and counts them. */
export async function startRoute(target, whenDone) {
  const open = new Map();
  const server = createTcpServer((client) => {
    const upstream = connect(Number(new URL(target).port), '127.0.0.1');
    route.connections++;
    open.set(client, upstream);
    client.on('close', () => open.delete(client)).on('error', () => {});
    upstream.on('error', () => {});
    client.pipe(upstream).pipe(client);
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  const route = {
    url: `http://127.0.0.1:${server.address().port}`,
    urlByName: `http://localhost:${server.address().port}`,
    connections: 0,
    /** How many forgotten connections a client has tried to use. */
    deadEnds: 0,
    closeConnections() {
      for (const sockets of open) for (const socket of sockets) socket.destroy();
    },
    /** The open connections carry nothing more, and their clients are not told. */
    forgetConnections() {
      for (const [client, upstream] of open) {
        upstream.unpipe(client).destroy();
        client.unpipe(upstream);
        client.once('data', () => route.deadEnds++).resume();
      }
    },
  };
  whenDone(() => {
    server.close();
    route.closeConnections();
  });
  return route;
}

/** An HTTP proxy that forwards plain requests to loopback only, and refuses every tunnel. It notes what was asked. */
export async function startUsersProxy(whenDone) {
  const requests = [];
  const tunnels = [];
  const server = createServer((incoming, outgoing) => {
    const { origin, port, pathname } = new URL(incoming.url);
    const { method, headers } = incoming;
    requests.push(origin);
    const forwarded = request({ host: '127.0.0.1', port, path: pathname, method, headers, agent: false }, (reply) =>
      outgoing.destroyed
        ? reply.destroy()
        : pipeline(reply, outgoing.writeHead(reply.statusCode, reply.headers), () => {}),
    );
    incoming.pipe(forwarded.on('error', () => outgoing.destroy()));
  }).on('connect', ({ url }, socket) => {
    tunnels.push(url);
    // As a real proxy may, it leaves the client to close the connection.
    socket.on('error', () => {}).on('end', () => socket.end());
    socket.resume().write('HTTP/1.1 403 Forbidden\r\n\r\n');
  });
  const { url, stop } = await listen(server);
  whenDone(stop);
  return { url, requests, tunnels };
}

/** `env` with this proxy, and none of the proxy settings of whoever runs the tests. */
export function withProxy(env, url, rest = { NODE_USE_ENV_PROXY: '1' }) {
  const others = Object.entries(env).filter(([name]) => !/_proxy$|^NODE_OPTIONS$/i.test(name));
  // Node 22 warns that its use of a proxy is experimental, in the midst of the JSON that tests read.
  return { ...Object.fromEntries(others), NODE_NO_WARNINGS: '1', HTTP_PROXY: url, HTTPS_PROXY: url, ...rest };
}

/** Node has had proxy settings since 22.21 and 24.5. */
export const nodeHasProxies = process.allowedNodeEnvironmentFlags.has('--use-env-proxy');

/** Serves dummy credentials as instance metadata does, and as a container's agent does at any other path. */
export async function startCredentials(metadataUrl, lifeMs, whenDone) {
  const service = { served: 0 };
  const server = createServer((incoming, outgoing) => {
    const { url: path, method, headers } = incoming;
    if (path.endsWith('/security-credentials/')) return outgoing.end('worker');
    if (path.startsWith('/latest/') && !path.includes('/security-credentials/')) {
      const forwarded = request(metadataUrl + path, { method, headers, agent: false }, (reply) =>
        reply.pipe(outgoing.writeHead(reply.statusCode)),
      );
      return forwarded.on('error', () => outgoing.destroy()).end();
    }
    service.served++;
    const Expiration = new Date(Date.now() + lifeMs).toISOString();
    outgoing.end(JSON.stringify({ AccessKeyId: 'local', SecretAccessKey: 'local', Token: 'local', Expiration }));
  });
  const { url, stop } = await listen(server);
  whenDone(stop);
  return Object.assign(service, { url });
}
