// A synthesized template with its references filled in, as CloudFormation would.
import { Template } from 'aws-cdk-lib/assertions';
import { LOCAL_ACCOUNT, LOCAL_REGION } from '../../lib/local/environment.ts';

export const STACK_ID = `arn:aws:cloudformation:${LOCAL_REGION}:${LOCAL_ACCOUNT}:stack/test/1`;

const ARNS = {
  'AWS::DynamoDB::Table': (name) => ['dynamodb', `table/${name}`],
  'AWS::SQS::Queue': (url) => ['sqs', url.split('/').at(-1)],
  'AWS::Lambda::Function': (name) => ['lambda', `function:${name}`],
};

function referencesIn(value) {
  if (typeof value !== 'object' || value === null) return [];
  return [value.Ref ?? value['Fn::GetAtt']?.[0] ?? [], ...Object.values(value).map(referencesIn)].flat();
}

/** `names` gives what `Ref` returns, by logical id without its hash. By default that is the id itself. */
export function deploymentOf(stack, names = {}) {
  // This also fails on a dependency cycle.
  const template = Template.fromStack(stack).toJSON();
  const { Resources } = template;
  const short = (id) => id.replace(/[\dA-F]{8}$/, '');
  const known = {
    'AWS::Partition': 'aws',
    'AWS::Region': LOCAL_REGION,
    'AWS::AccountId': LOCAL_ACCOUNT,
    'AWS::StackId': STACK_ID,
    'FenceDeploymentRetention.WasFound': 'false',
    ...names,
  };
  const ref = (id) => known[short(id)] ?? short(id);
  const functions = {
    Ref: ref,
    'Fn::GetAtt': ([id, attribute]) => {
      const [service, resource] = (attribute === 'Arn' && ARNS[Resources[id].Type]?.(ref(id))) || [];
      return service
        ? `arn:aws:${service}:${LOCAL_REGION}:${LOCAL_ACCOUNT}:${resource}`
        : ref(`${short(id)}.${attribute}`);
    },
    'Fn::Join': ([glue, parts]) => parts.join(glue),
    'Fn::Split': ([glue, text]) => text.split(glue),
    'Fn::Sub': (text) => text.replace(/\$\{(.+?)\}/g, (_, id) => ref(id)),
    'Fn::Base64': (text) => text,
  };
  function resolve(value) {
    if (typeof value !== 'object' || value === null) return value;
    if (Array.isArray(value)) return value.map(resolve);
    const entries = Object.entries(value).map(([key, inner]) => [key, resolve(inner)]);
    return functions[entries[0]?.[0]]?.(entries[0][1]) ?? Object.fromEntries(entries);
  }

  const all = (type) =>
    Object.entries(Resources)
      .filter(([, { Type }]) => !type || Type.endsWith(`::${type}`))
      .map(([id, resource]) => ({ id, name: short(id), ...resolve(resource) }));
  function get(name) {
    const found = all().find((resource) => resource.name === name);
    if (!found) throw new Error(`The template has no ${name}.`);
    return found;
  }
  function reach(id, found = new Set()) {
    for (const other of [...referencesIn(Resources[id].Properties), ...(Resources[id].DependsOn ?? [])]) {
      if (other in Resources && !found.has(other)) reach(other, found.add(other));
    }
    return found;
  }

  return {
    template,
    all,
    get,
    outputs: () =>
      Object.fromEntries(Object.entries(resolve(template.Outputs)).map(([name, { Value }]) => [name, Value])),
    /** Everything that is created before this resource, and deleted after it. */
    needs: (name) => [...reach(get(name).id)].map(short),
    statementsOf: (role) =>
      all('Policy')
        .filter(({ Properties }) => Properties.Roles?.includes(role))
        .flatMap(({ Properties }) => Properties.PolicyDocument.Statement),
  };
}
