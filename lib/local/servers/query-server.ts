// Serves AWS's Query protocol, as Auto Scaling and EC2 speak it, so that the real SDK can call a fake.
import { createServer, type RequestListener } from 'node:http';
import { text } from 'node:stream/consumers';
import XmlBuilder from 'fast-xml-builder';
import { messageOf } from '../../core/errors.ts';
import { type LocalServer, listen } from './emulators.ts';

export type Input = Record<string, string | string[] | undefined>;

/** Answers one action. If it gives no result, the connection is dropped. */
export type Serve = (action: string, input: Input) => Promise<object | undefined> | object | undefined;

const EC2_VERSION = '2016-11-15';

/** Returns an error that an action throws in order to reply with that AWS error code. */
export const refusal = (Code: string, message: string, status = 400): Error =>
  Object.assign(new Error(message), { Code, status });
export const invalid = (message: string): Error => refusal('ValidationError', ` ${message}`);

/** Returns a `Serve` that looks each action up in `actions`. */
export function perform(actions: Readonly<Record<string, (input: Input) => ReturnType<Serve>>>): Serve {
  return (action, input) => {
    if (!Object.hasOwn(actions, action)) throw refusal('InvalidAction', `Could not find operation ${action}`);
    return actions[action]?.(input);
  };
}

/** Decodes a request. The parameters `A.member.1=x&A.member.2=y` become the list `A`. */
function decode(body: string): Input {
  const input: Input = {};
  for (const [key, value] of new URLSearchParams(body)) {
    const [name = '', member] = key.split('.member.');
    input[name] = member ? [...(input[name] ?? []), value] : value;
  }
  return input;
}

function withMembers(value: unknown, tag: string): unknown {
  if (Array.isArray(value)) return { [tag]: value.map((each) => withMembers(each, tag)) };
  if (typeof value !== 'object' || value === null) return value;
  return Object.fromEntries(Object.entries(value).map(([name, inner]) => [name, withMembers(inner, tag)]));
}

export function queryListener(serve: Serve): RequestListener {
  return async (request, response) => {
    const { Action: action, Version: version, ...input } = decode(await text(request).catch(() => ''));
    const isEc2 = version === EC2_VERSION;
    function reply(status: number, body: object): void {
      const xml = new XmlBuilder().build(withMembers(body, isEc2 ? 'item' : 'member'));
      response.writeHead(status, { 'content-type': 'text/xml' }).end(xml);
    }
    try {
      const result = await serve(String(action), input);
      if (result) reply(200, { [`${action}Response`]: isEc2 ? result : { [`${action}Result`]: result } });
      else response.destroy();
    } catch (thrown) {
      const { status = 500, Code = 'InternalFailure' } = thrown as { status?: number; Code?: string };
      const error = { Error: { Type: 'Sender', Code, Message: messageOf(thrown) } };
      reply(status, isEc2 ? { Response: { Errors: error } } : { ErrorResponse: error });
    }
  };
}

export const startQueryServer = (serve: Serve): Promise<LocalServer> => listen(createServer(queryListener(serve)));
