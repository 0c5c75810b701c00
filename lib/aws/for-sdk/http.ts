// The bundles give the AWS SDK this in place of node:http. See scripts/bundling.ts.
import {
  Agent,
  type ClientRequest,
  type IncomingMessage,
  request as nodeRequest,
  type RequestOptions,
} from 'node:http';
import { lookup } from '../lookup.ts';

export { Agent };

const direct = new Agent();

/**
 * The SDK names no agent when it asks instance metadata for credentials or a region. Node's global agent would send
 * that to the user's proxy, which would answer with its own machine's role, or see this one's.
 */
export function request(options: RequestOptions, onResponse?: (response: IncomingMessage) => void): ClientRequest {
  return nodeRequest({ lookup, ...options, agent: options.agent ?? direct }, onResponse);
}
