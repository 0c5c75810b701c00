// As much of IAM's evaluation as our policies use. Anything else throws, so that it cannot pass unexamined.
import { LOCAL_ACCOUNT, LOCAL_REGION } from '../../lib/local/environment.ts';
import { awsError } from './proxy.ts';

const list = (value) => [value ?? []].flat();
const like = (pattern, text) => new RegExp(`^${pattern.replace(/[^\w*]/g, '\\$&').replaceAll('*', '.*')}$`).test(text);
const equals = (expected, text) => expected === text;
const forAll = (matches) => (expected, actual) => actual.every((text) => expected.some((one) => matches(one, text)));

const OPERATORS = {
  StringEquals: (expected, actual) => actual.length === 1 && expected.includes(actual[0]),
  'ForAllValues:StringEquals': forAll(equals),
  'ForAllValues:StringLike': forAll(like),
  Null: ([expected], actual) => String(actual.length === 0) === expected,
};

export function allows(statements, { action, resource, context = {} }) {
  // A value whose variable is not in the request matches nothing.
  const filled = (text) => text.replace(/\$\{(.+?)\}/g, (_, key) => context[key] ?? '\0');
  return statements.some(({ Effect, Action, Resource, Condition = {}, ...rest }) => {
    if (Effect !== 'Allow' || Object.keys(rest).length > 0) throw new Error('This statement cannot be evaluated.');
    return (
      list(Action).some((pattern) => like(pattern, action)) &&
      list(Resource).some((pattern) => like(pattern, resource)) &&
      Object.entries(Condition).every(([operator, tests]) =>
        Object.entries(tests).every(([key, expected]) =>
          OPERATORS[operator](list(expected).map(filled), list(context[key])),
        ),
      )
    );
  });
}

export const actionsIn = (statements) => [...new Set(statements.flatMap(({ Action }) => Action))].sort();
export const arnIn = (service, resource) => `arn:aws:${service}:${LOCAL_REGION}:${LOCAL_ACCOUNT}:${resource}`;

/** What IAM is asked about a request that went over the wire. */
const QUESTIONS = {
  dynamodb(operation, { TableName, IndexName, RequestItems = {}, Item, Key }) {
    const [[table, { Keys }] = [TableName, { Keys: list(Item ?? Key) }]] = Object.entries(RequestItems);
    return {
      action: `dynamodb:${operation}`,
      resource: arnIn('dynamodb', `table/${table}${IndexName ? `/index/${IndexName}` : ''}`),
      context: { 'dynamodb:LeadingKeys': Keys.map(({ arn }) => arn.S) },
    };
  },
  sqs: (operation, { QueueUrl }) => ({
    action: `sqs:${operation.replace(/Batch$/, '')}`,
    resource: arnIn('sqs', QueueUrl.split('/').at(-1)),
  }),
};

/** One role's requests. `context` is what its credentials add to each. */
export function gate(statements, context = {}) {
  const asked = [];
  const passes = (operation, question) => {
    const allowed = allows(statements, { ...question, context: { ...question.context, ...context } });
    asked.push({ operation, ...question, allowed });
    return allowed;
  };
  return {
    asked,
    passes,
    denied: () => asked.filter(({ allowed }) => !allowed),
    /** Makes the proxies to DynamoDB and SQS refuse what the statements do not allow. */
    guard(proxies) {
      for (const [service, proxy] of Object.entries(proxies)) {
        proxy.on.all = (forward, input) => {
          const { action } = proxy.seen.find((request) => request.input === input);
          return passes(action, QUESTIONS[service](action, input)) ? forward() : awsError('AccessDeniedException');
        };
      }
    },
  };
}
