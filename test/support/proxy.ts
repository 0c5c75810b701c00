import { createServer } from 'node:http';
import { json } from 'node:stream/consumers';
import { listen } from '../../lib/local/servers/emulators.ts';

export const awsError = (type, status = 400) => ({ status, body: { __type: type, message: `${type} from the proxy` } });
export const never = () => new Promise(() => {});
/** Closes the connection with no reply. */
export const reset = () => undefined;

/**
 * Stands between a client and a loopback DynamoDB or SQS.
 * `proxy.on.PutItem = (forward, input) => ...` gives the reply to one action, and `proxy.on.all` to the others.
 */
export async function startProxy(target) {
  const proxy = { on: {}, seen: [], count: (name) => proxy.seen.filter(({ action }) => action === name).length };
  const server = createServer(async (request, response) => {
    const names = ['x-amz-target', 'content-type', 'authorization', 'x-amz-date'];
    const headers = Object.fromEntries(names.map((name) => [name, request.headers[name]]));
    const action = headers['x-amz-target'].split('.')[1];
    try {
      const input = await json(request);
      proxy.seen.push({ action, input });
      const forward = async () => {
        const reply = await fetch(target, { method: 'POST', headers, body: JSON.stringify(input) });
        // An action that has no result is answered with an empty body.
        const text = await reply.text();
        return { status: reply.status, body: text ? JSON.parse(text) : undefined };
      };
      const reply = await (proxy.on[action] ?? proxy.on.all ?? forward)(forward, input);
      if (!reply) return response.destroy();
      response
        .writeHead(reply.status, { 'content-type': headers['content-type'] })
        .write(JSON.stringify(reply.body) ?? '');
      if (!reply.unfinished) response.end();
    } catch {
      response.destroy();
    }
  });
  return Object.assign(proxy, await listen(server));
}
